// Writing protobuf's wire format. A message is emitted twice: to measure it, and then to write it.
#ifndef TD_CODEC_EMIT_H
#define TD_CODEC_EMIT_H

#include "base/bytes.h"
#include "codec/protobuf.h"

typedef struct td_encoding {
  uint8_t *data; // NULL while the message is only being measured.
  size_t size;
} td_encoding;

// Adds a whole field of bytes to an array. It reserves first, so no failure leaves half of one.
TD_MUST_USE td_code td_append_field(td_bytes *message, uint32_t field, td_span bytes,
                                    td_error *error);

// The parts of a field.
void td_emit_tag(td_encoding *out, uint32_t field, td_wire_type type);
void td_emit_varint(td_encoding *out, uint64_t value);
void td_emit_raw(td_encoding *out, const void *data, size_t size);

// The first leaves out a zero.
void td_emit_number(td_encoding *out, uint32_t field, uint64_t value);
void td_emit_bytes(td_encoding *out, uint32_t field, td_span bytes);

// What is put between these two is a nested message. The second takes what the first returned.
size_t td_emit_begin(td_encoding *out, uint32_t field);
void td_emit_end(td_encoding *out, size_t start);

#endif
