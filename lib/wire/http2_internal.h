// What the parts of a td_http2 share: http2.c reads, http2_write.c writes, and http2_client.c has
// what only a client does.
#ifndef TD_WIRE_HTTP2_INTERNAL_H
#define TD_WIRE_HTTP2_INTERNAL_H

#include <nghttp2/nghttp2.h>

#include "wire/http2.h"
#include "wire/http2_framer.h"

enum { TD_HTTP2_KEPT_HEADERS = 9 };

struct td_http2 {
  nghttp2_session *session;
  const td_http2_events *events;
  void *context;
  td_outbox *output;
  td_stream *lender; // Whose outbox starts with the `loan` bytes that were lent to the output.
  size_t loan;
  int32_t last_id; // Of the streams that are taken.
  bool is_broken;
  bool is_greeted;  // The peer's first SETTINGS has come.
  bool is_probing;  // Our last awaits its acknowledgement.
  int32_t probe_id; // Of the call that td_http2_probe has under way, if it is positive.
  td_framer framer;
  // A connection has one block of headers under way at a time.
  bool is_mid_head;
  int32_t head_id;
  size_t waste;      // What the blocks since the last good one have cost.
  size_t block_size; // As it travels.
  size_t list_size;  // As HTTP/2 counts it, once decoded.
  nghttp2_rcbuf *kept[TD_HTTP2_KEPT_HEADERS];
};

// Only a lack of memory is fatal. Other failures mean that the stream has gone already.
static inline void td_http2_check(td_http2 *http2, int status) {
  http2->is_broken |= status < 0 && nghttp2_is_fatal(status);
}

// What sets a client apart from a server.
typedef struct td_http2_role {
  int (*create)(nghttp2_session **out_session, const nghttp2_session_callbacks *callbacks,
                void *http2, const nghttp2_option *option, nghttp2_mem *memory);
  nghttp2_settings_entry settings[4];
} td_http2_role;

TD_MUST_USE td_code td_http2_create_as(const td_http2_role *role, td_allocator *const *allocator,
                                       const td_http2_events *events, void *context,
                                       td_outbox *output, td_http2 **out_http2, td_error *error);

// Each allocation is from whatever `*allocator` is at the time.
nghttp2_mem td_http2_memory(td_allocator *const *allocator);
void td_http2_deallocate(void *memory, void *unused);

void td_http2_set_write_callbacks(nghttp2_session_callbacks *callbacks);

// Gives the stream's outbox as a body.
nghttp2_data_provider td_http2_body(td_stream *stream);

// nghttp2 copies no name, since all are literals in lower case.
static inline nghttp2_nv td_http2_header_of(const char *name, const char *value, size_t size) {
  return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), size,
                      NGHTTP2_NV_FLAG_NO_COPY_NAME};
}

static inline nghttp2_nv td_http2_header(const char *name, const char *value) {
  return td_http2_header_of(name, value, strlen(value));
}

#endif
