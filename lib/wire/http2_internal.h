// What the parts of a td_http2 share: http2.c reads, http2_write.c writes, and http2_client.c has
// what only a client does.
#ifndef TD_WIRE_HTTP2_INTERNAL_H
#define TD_WIRE_HTTP2_INTERNAL_H

#include <nghttp2/nghttp2.h>

#include "wire/http2.h"
#include "wire/http2_framer.h"

enum { TD_HTTP2_KEPT_HEADERS = 10 };

struct td_http2 {
  nghttp2_session *session;
  const td_http2_events *events;
  void *context;
  td_outbox *output;
  td_stream *lender; // The stream whose outbox has lent its first `loan` bytes to the output.
  size_t loan;
  int32_t last_id; // The id of the last stream that was accepted.
  bool is_broken;
  bool has_peer_settings; // The peer's first SETTINGS has come.
  bool is_probing;        // The last SETTINGS sent has not been acknowledged yet.
  int32_t probe_id;       // If positive, the stream of td_http2_probe's call in progress.
  td_framer framer;
  // A connection has one block of headers under way at a time.
  bool is_mid_head;
  int32_t head_id;
  size_t waste;      // The cost of the invalid blocks since the last valid one.
  size_t block_size; // The block's encoded size.
  size_t list_size;  // The block's decoded size, as HTTP/2 counts it.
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

// Each allocation uses the value that `*allocator` has at the time.
nghttp2_mem td_http2_memory(td_allocator *const *allocator);
void td_http2_deallocate(void *memory, void *unused);

void td_http2_set_write_callbacks(nghttp2_session_callbacks *callbacks);

// Returns a provider that sends the stream's outbox as the body.
nghttp2_data_provider td_http2_body(td_stream *stream);

// nghttp2 need not copy the name, because every name is a lowercase literal.
static inline nghttp2_nv td_http2_header_of(const char *name, const char *value, size_t size) {
  return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), size,
                      NGHTTP2_NV_FLAG_NO_COPY_NAME};
}

static inline nghttp2_nv td_http2_header(const char *name, const char *value) {
  return td_http2_header_of(name, value, strlen(value));
}

#endif
