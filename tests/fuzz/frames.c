#include "tests/fuzz/frames.h"

#include <nghttp2/nghttp2.h>

#include "wire/grpc.h"

static void say_frame(conversation *self, uint8_t type, uint8_t flags, uint32_t stream,
                      td_span payload) {
  uint8_t head[9] = {[3] = type, [4] = flags};
  td_store_big_endian(head, 3, payload.size);
  td_store_big_endian(head + 5, 4, stream);
  td_bytes frame = {0};
  append(&frame, head, sizeof head);
  append(&frame, payload.data, payload.size);
  conversation_say(self, td_bytes_span(&frame));
  td_bytes_fini(&frame);
}

void say_settings(conversation *self) {
  static const uint8_t window[] = {0, NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, 0x10, 0, 0, 0};
  say_frame(self, NGHTTP2_SETTINGS, 0, 0, (td_span){window, sizeof window});
  say_frame(self, NGHTTP2_WINDOW_UPDATE, 0, 0, (td_span){window + 2, sizeof window - 2});
}

// As HPACK has a string: a length, of which the first byte takes up to 127, and the bytes.
static void append_literal(td_bytes *block, td_span text) {
  append(block, &(uint8_t){(uint8_t)td_min(text.size, INT8_MAX)}, 1);
  if (text.size >= INT8_MAX) append_varint(block, text.size - INT8_MAX);
  append(block, text.data, text.size);
}

static void say_headers(conversation *self, uint32_t stream, td_span lines, uint8_t flags) {
  td_bytes block = {0};
  while (lines.size > 0) {
    td_span line = td_span_take_until(&lines, '\n');
    append(&block, "", 1); // Its name is spelt out, and it is not indexed.
    append_literal(&block, td_span_take_until(&line, '='));
    append_literal(&block, line);
  }
  say_frame(self, NGHTTP2_HEADERS, flags | NGHTTP2_FLAG_END_HEADERS, stream, td_bytes_span(&block));
  td_bytes_fini(&block);
}

static void say_message(conversation *self, uint32_t stream, td_span message) {
  uint8_t prefix[TD_GRPC_PREFIX_SIZE];
  td_store_big_endian(prefix, sizeof prefix, message.size);
  td_bytes data = {0};
  append(&data, prefix, sizeof prefix);
  append(&data, message.data, message.size);
  say_frame(self, NGHTTP2_DATA, 0, stream, td_bytes_span(&data));
  td_bytes_fini(&data);
}

void say_frame_part(conversation *self, uint32_t *stream, td_field part) {
  td_span bytes = part.bytes;
  if (part.number == PART_HEADERS) say_headers(self, *stream, bytes, 0);
  if (part.number == PART_TRAILERS) say_headers(self, *stream, bytes, NGHTTP2_FLAG_END_STREAM);
  if (part.number == PART_MESSAGE) say_message(self, *stream, bytes);
  if (part.number == PART_DATA) say_frame(self, NGHTTP2_DATA, 0, *stream, bytes);
  if (part.number == PART_END)
    say_frame(self, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM, *stream, bytes);
  if (part.number == PART_STREAM && bytes.size > 0) *stream = bytes.data[0];
  if (part.number == PART_FRAME && bytes.size >= 2) {
    td_span head = td_span_take(&bytes, 2);
    say_frame(self, head.data[0], head.data[1], *stream, bytes);
  }
}
