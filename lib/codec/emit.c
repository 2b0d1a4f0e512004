#include "codec/emit.h"

#include "base/numbers.h"

void td_emit_raw(td_encoding *out, const void *data, size_t size) {
  if (out->data && size) memcpy(out->data + out->size, data, size);
  out->size = td_add(out->size, size);
}

void td_emit_varint(td_encoding *out, uint64_t value) {
  if (out->data) td_varint_store(out->data + out->size, value);
  out->size = td_add(out->size, td_varint_size(value));
}

void td_emit_tag(td_encoding *out, uint32_t field, td_wire_type type) {
  td_emit_varint(out, field << 3 | type);
}

void td_emit_number(td_encoding *out, uint32_t field, uint64_t value) {
  if (value == 0) return;
  td_emit_tag(out, field, TD_WIRE_VARINT);
  td_emit_varint(out, value);
}

void td_emit_bytes(td_encoding *out, uint32_t field, td_span bytes) {
  td_emit_tag(out, field, TD_WIRE_BYTES);
  td_emit_varint(out, bytes.size);
  td_emit_raw(out, bytes.data, bytes.size);
}

size_t td_emit_begin(td_encoding *out, uint32_t field) {
  td_emit_tag(out, field, TD_WIRE_BYTES);
  return out->size;
}

// The length goes ahead of the message, which is moved up to make room.
void td_emit_end(td_encoding *out, size_t start) {
  size_t length = out->size - start;
  if (out->data) {
    memmove(out->data + start + td_varint_size(length), out->data + start, length);
    td_varint_store(out->data + start, length);
  }
  out->size = td_add(out->size, td_varint_size(length));
}

td_code td_append_field(td_bytes *message, uint32_t field, td_span bytes, td_error *error) {
  TD_TRY(td_bytes_reserve(message, td_add(TD_MAX_FIELD_HEAD_SIZE, bytes.size), error));
  td_encoding out = {message->data, message->size};
  td_emit_bytes(&out, field, bytes);
  message->size = out.size;
  return TD_OK;
}
