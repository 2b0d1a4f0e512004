#include "wire/outbox.h"

#include "base/numbers.h"

enum {
  REPLY_VERSION = 3, // The field's number.
  FULL_SIZE = 64 << 10,
  LARGEST_COPY = 16 << 10, // Copying this much costs about as much as one more system call.
};

void td_outbox_fini(td_outbox *outbox) {
  td_bytes_fini(&outbox->bytes);
}

bool td_outbox_is_empty(const td_outbox *outbox) {
  return outbox->bytes.size == 0 && outbox->lent.size == 0;
}

bool td_outbox_is_full(const td_outbox *outbox) {
  return outbox->bytes.size >= FULL_SIZE || outbox->lent.size > 0;
}

td_code td_outbox_add_header(td_outbox *outbox, td_frame frame, td_error *error) {
  td_bytes *bytes = &outbox->bytes;
  TD_TRY(td_bytes_reserve(bytes, TD_MAX_FRAME_HEADER_SIZE, error));
  bytes->size += td_frame_write(frame, bytes->data + bytes->size);
  return TD_OK;
}

td_code td_outbox_add_message(td_outbox *outbox, const ProtobufCMessage *message, td_error *error) {
  td_bytes *bytes = &outbox->bytes;
  td_frame frame = {TD_FRAME_MESSAGE, protobuf_c_message_get_packed_size(message)};
  TD_TRY(td_bytes_reserve(bytes, TD_MAX_FRAME_HEADER_SIZE + frame.size, error));
  bytes->size += td_frame_write(frame, bytes->data + bytes->size);
  bytes->size += protobuf_c_message_pack(message, bytes->data + bytes->size);
  return TD_OK;
}

td_code td_outbox_add_version(td_outbox *outbox, uint64_t version, td_error *error) {
  td_bytes *bytes = &outbox->bytes;
  td_frame frame = {TD_FRAME_MESSAGE, 1 + td_varint_size(version)};
  TD_TRY(td_bytes_reserve(bytes, TD_MAX_FRAME_HEADER_SIZE + frame.size, error));
  bytes->size += td_frame_write(frame, bytes->data + bytes->size);
  bytes->data[bytes->size] = REPLY_VERSION << 3 | TD_WIRE_VARINT;
  td_varint_store(bytes->data + bytes->size + 1, version);
  bytes->size += frame.size;
  return TD_OK;
}

td_code td_outbox_add_data(td_outbox *outbox, td_span data, td_error *error) {
  if (data.size <= LARGEST_COPY)
    return td_bytes_append(&outbox->bytes, data.data, data.size, error);
  outbox->lent = data;
  return TD_OK;
}

void td_outbox_peek(const td_outbox *outbox, td_span out_spans[TD_OUTBOX_SPANS]) {
  out_spans[0] = (td_span){outbox->bytes.data, outbox->bytes.size};
  if (outbox->written) td_span_take(&out_spans[0], outbox->written);
  out_spans[1] = outbox->lent;
}

void td_outbox_drop(td_outbox *outbox, size_t size) {
  size_t own = td_min(size, outbox->bytes.size - outbox->written);
  outbox->written += own;
  if (size > own) td_span_take(&outbox->lent, size - own);
  if (outbox->written < outbox->bytes.size) return;
  td_bytes_clear(&outbox->bytes);
  outbox->written = 0;
}
