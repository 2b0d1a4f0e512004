// What the two halves of a td_http2 share: http2.c reads, and http2_write.c writes.
#ifndef TD_WIRE_HTTP2_INTERNAL_H
#define TD_WIRE_HTTP2_INTERNAL_H

#include <nghttp2/nghttp2.h>

#include "wire/http2.h"

enum { TD_HTTP2_KEPT_HEADERS = 6 };

struct td_http2 {
  nghttp2_session *session;
  const td_http2_events *events;
  void *context;
  td_bytes *output;
  int32_t last_id; // Of the streams that are taken.
  bool is_broken;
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

void td_http2_set_write_callbacks(nghttp2_session_callbacks *callbacks);

#endif
