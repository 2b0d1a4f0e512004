#include "wire/outbox.h"

#include "base/numbers.h"

enum {
  REPLY_VERSION = 3, // Two fields' numbers.
  REPLY_DATA = 11,
  FULL_SIZE = 64 << 10,
  LARGEST_COPY = 16 << 10, // Copying this much costs about as much as one more system call.
  LARGEST_KEPT = 4 << 10,  // So small fetches allocate nothing, and idle peers hold little.
};

void td_outbox_fini(td_outbox *outbox) {
  td_bytes_fini(&outbox->bytes);
  *outbox = (td_outbox){.bytes = outbox->bytes};
}

bool td_outbox_is_empty(const td_outbox *outbox) {
  return outbox->bytes.size == 0 && outbox->lent.size == 0;
}

size_t td_outbox_size(const td_outbox *outbox) {
  return outbox->bytes.size - outbox->written + outbox->lent.size;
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

// Begins a Reply of one field: its tag, a varint, and `more` bytes that the caller adds.
static td_code add_lone_field(td_outbox *outbox, uint8_t tag, uint64_t value, size_t more,
                              td_error *error) {
  td_bytes *bytes = &outbox->bytes;
  size_t head_size = 1 + td_varint_size(value);
  TD_TRY(td_bytes_reserve(bytes, TD_MAX_FRAME_HEADER_SIZE + head_size, error));
  bytes->size +=
      td_frame_write((td_frame){TD_FRAME_MESSAGE, head_size + more}, bytes->data + bytes->size);
  bytes->data[bytes->size] = tag;
  td_varint_store(bytes->data + bytes->size + 1, value);
  bytes->size += head_size;
  return TD_OK;
}

td_code td_outbox_add_version(td_outbox *outbox, uint64_t version, td_error *error) {
  return add_lone_field(outbox, REPLY_VERSION << 3 | TD_WIRE_VARINT, version, 0, error);
}

td_code td_outbox_begin_data_reply(td_outbox *outbox, size_t size, td_error *error) {
  return add_lone_field(outbox, REPLY_DATA << 3 | TD_WIRE_BYTES, size, size, error);
}

td_code td_outbox_add_data(td_outbox *outbox, td_span data, td_error *error) {
  if (data.size <= LARGEST_COPY)
    return td_bytes_append(&outbox->bytes, data.data, data.size, error);
  outbox->lent = data;
  return TD_OK;
}

// It reserves first, so that no failure leaves half a message.
td_code td_outbox_add_parts(td_outbox *outbox, td_span head, td_span data, td_error *error) {
  size_t copied = data.size <= LARGEST_COPY ? data.size : 0;
  TD_TRY(td_bytes_reserve(&outbox->bytes, TD_MAX_FRAME_HEADER_SIZE + head.size + copied, error));
  TD_TRY(td_outbox_add_header(outbox, (td_frame){TD_FRAME_MESSAGE, head.size + data.size}, error));
  TD_TRY(td_bytes_append(&outbox->bytes, head.data, head.size, error));
  return td_outbox_add_data(outbox, data, error);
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
  outbox->pinned -= td_min(outbox->pinned, size - own);
  if (outbox->written < outbox->bytes.size) return;
  if (outbox->bytes.capacity > LARGEST_KEPT) td_bytes_fini(&outbox->bytes);
  outbox->bytes.size = outbox->written = 0;
}
