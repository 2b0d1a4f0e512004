// Protobuf's wire format, as strict and as lenient as its C++ parser, but with 64-bit lengths.
// Every failure is TD_INTERNAL.
#ifndef TD_CODEC_PROTOBUF_H
#define TD_CODEC_PROTOBUF_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "base/span.h"

typedef enum td_wire_type {
  TD_WIRE_VARINT = 0,
  TD_WIRE_FIXED64 = 1,
  TD_WIRE_BYTES = 2,
  TD_WIRE_GROUP_START = 3,
  TD_WIRE_GROUP_END = 4,
  TD_WIRE_FIXED32 = 5,
} td_wire_type;

// A field's head is its tag and then its value, or the length of its bytes.
enum { TD_MAX_FIELD_HEAD_SIZE = 15 };

typedef struct td_field {
  uint32_t number;
  td_wire_type type;
  uint64_t value; // For TD_WIRE_BYTES, the length.
  td_span bytes;  // Set by td_field_next alone.
} td_field;

#define td_malformed(error, ...) td_fail(error, TD_INTERNAL, "malformed protobuf: " __VA_ARGS__)

static inline bool td_field_is(const td_field *field, uint32_t number, td_wire_type type) {
  return field->number == number && field->type == type;
}

// Reads the head at the start of `input`. If that ends too soon, succeeds with `out_size` 0.
TD_MUST_USE td_code td_field_head(td_span input, td_field *out_field, size_t *out_size,
                                  td_error *error);

// For a message that arrives in pieces. Starts zeroed.
typedef struct td_head_reader {
  uint8_t bytes[TD_MAX_FIELD_HEAD_SIZE]; // The start of a head that was split.
  size_t size;
} td_head_reader;

// Takes a head off `input`, in a message that has `left` bytes from the head's start. Until it has
// all of it, `out_head` is empty.
TD_MUST_USE td_code td_head_read(td_head_reader *reader, td_span *input, uint64_t left,
                                 td_field *out_field, td_span *out_head, td_error *error);

TD_MUST_USE td_code td_field_next_slowly(td_span *message, unsigned depth, td_field *out_field,
                                         td_error *error);

// Takes one whole field, or one whole group, off `message`, which is nested `depth` deep.
// Most fields have a head of two bytes, and those need no call.
TD_MUST_USE static inline td_code td_field_next(td_span *message, unsigned depth,
                                                td_field *out_field, td_error *error) {
  const uint8_t *head = message->data;
  if (message->size >= 2 && head[0] >= 8 && (head[0] | head[1]) < 0x80) {
    td_wire_type type = head[0] & 7;
    size_t length = type == TD_WIRE_BYTES ? head[1] : 0;
    if ((type == TD_WIRE_VARINT || type == TD_WIRE_BYTES) && length <= message->size - 2) {
      *out_field = (td_field){head[0] >> 3, type, head[1], {head + 2, length}};
      td_span_take(message, 2 + length);
      return TD_OK;
    }
  }
  return td_field_next_slowly(message, depth, out_field, error);
}

TD_MUST_USE td_code td_check_depth(unsigned depth, td_error *error);

// The error for a message that ends inside a field.
TD_MUST_USE td_code td_truncated(td_error *error);

#endif
