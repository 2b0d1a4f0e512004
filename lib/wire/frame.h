// The header of a native frame: a type byte and a big-endian length.
#ifndef TD_WIRE_FRAME_H
#define TD_WIRE_FRAME_H

#include "codec/protobuf.h"
#include "tensord/v1/tensord.pb-c.h"

enum {
  TD_FRAME_MESSAGE = TENSORD__V1__FRAME_TYPE__FRAME_MESSAGE,
  TD_FRAME_LONG_OP = TENSORD__V1__FRAME_TYPE__FRAME_LONG_OP,
  TD_FRAME_SEND_HEADER = TENSORD__V1__FRAME_TYPE__FRAME_SEND_HEADER,
  TD_FRAME_REQUEST = TENSORD__V1__FRAME_TYPE__FRAME_REQUEST,
  TD_FRAME_DATA = TENSORD__V1__FRAME_TYPE__FRAME_DATA,
  // Types up to this one have an 8-byte length, so one that we do not know can be skipped.
  TD_LAST_FRAME_TYPE = 0x0f,
  TD_TLS_HANDSHAKE = 0x16, // No frame: the first byte from a TLS client.
};

enum { TD_MAX_FRAME_HEADER_SIZE = 9 };

typedef struct td_frame {
  uint8_t type;
  uint64_t size;
} td_frame;

// Starts zeroed.
typedef struct td_frame_reader {
  uint8_t bytes[TD_MAX_FRAME_HEADER_SIZE];
  uint8_t size;
} td_frame_reader;

// Takes a header's bytes off `input`, and sets `out_whole` once it has them all. A failure means
// that the stream cannot be followed any further.
TD_MUST_USE td_code td_frame_read(td_frame_reader *reader, td_span *input, td_frame *out_frame,
                                  bool *out_whole, td_error *error);

// Returns the size of the header.
size_t td_frame_write(td_frame frame, uint8_t *out_header);

#endif
