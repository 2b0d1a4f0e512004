// Follows the frames of an HTTP/2 connection's input ahead of nghttp2, for two things that it does
// not offer: to know where data goes before it is read, and to overlook one fault of a peer's.
#ifndef TD_WIRE_HTTP2_FRAMER_H
#define TD_WIRE_HTTP2_FRAMER_H

#include "base/span.h"

enum { TD_HTTP2_HEADER_SIZE = 9 };

typedef struct td_framer {
  bool is_server;
  bool is_dropping;
  uint8_t header[TD_HTTP2_HEADER_SIZE];
  uint8_t header_size; // Of the next header; 0 while a frame is under way.
  uint32_t left;       // Of that frame.
  int32_t last_opened;
} td_framer;

void td_framer_init(td_framer *framer, bool is_server);

// Takes the next piece for nghttp2 off `input`. Returns false once that is used up.
bool td_framer_next(td_framer *framer, td_span *input, td_span *out_piece);

// How much of the input to come is known to be one stream's data.
size_t td_framer_data_left(const td_framer *framer, int32_t *out_id);

#endif
