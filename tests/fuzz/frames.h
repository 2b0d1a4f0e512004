// HTTP/2 from a peer that keeps to the framing, so that what is inside gets through.
#ifndef TD_TESTS_FUZZ_FRAMES_H
#define TD_TESTS_FUZZ_FRAMES_H

#include "tests/fuzz/conversation.h"

enum {
  PART_HEADERS = FIRST_OWN_PART, // Lines of NAME=VALUE.
  PART_TRAILERS,                 // The same, and they end the stream.
  PART_MESSAGE,                  // It gets gRPC's prefix.
  PART_DATA,
  PART_END,
  PART_FRAME,  // Its type, its flags, and its payload.
  PART_STREAM, // One byte: the stream of the parts that follow.
  FIRST_PART_AFTER_FRAMES,
};

// Sends the settings of a peer that has wide windows.
void say_settings(conversation *self);

// Plays any of those parts.
void say_frame_part(conversation *self, uint32_t *stream, td_field part);

#endif
