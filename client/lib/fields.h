// Writing and reading protobuf fields on nanopb's streams.
//
// We use its stream functions and its generated tags, not its message structs: those have 16-bit
// sizes, so nearly every field here would need a callback of its own.
#ifndef TD_CLIENT_FIELDS_H
#define TD_CLIENT_FIELDS_H

#include <pb_decode.h>
#include <pb_encode.h>

#include "base/error.h"
#include "base/numbers.h"
#include "tensord/v1/tensord.pb.h"

// All that write return false if the stream failed. As proto3 does, the first two leave out a
// field that is zero, empty or NULL.
bool td_put_number(pb_ostream_t *stream, uint32_t tag, uint64_t value);
bool td_put_text(pb_ostream_t *stream, uint32_t tag, const char *text);
bool td_put_bytes(pb_ostream_t *stream, uint32_t tag, const void *data, size_t size);

// The tag and length that go ahead of `size` bytes.
bool td_put_head(pb_ostream_t *stream, uint32_t tag, uint64_t size);

static inline size_t td_head_size(uint32_t tag, uint64_t size) {
  return td_varint_size(tag << 3) + td_varint_size(size);
}

// Writes the fields of a message. It is called once to measure them, and again to write them.
typedef bool td_body(pb_ostream_t *stream, const void *subject);

// The body of an empty message.
bool td_put_nothing(pb_ostream_t *stream, const void *subject);

uint64_t td_body_size(td_body *body, const void *subject);
bool td_put_message(pb_ostream_t *stream, uint32_t tag, td_body *body, const void *subject);

bool td_put_frame_header(pb_ostream_t *stream, tensord_v1_FrameType type, uint64_t size);

static inline size_t td_frame_header_size(uint8_t type) {
  return type == tensord_v1_FrameType_FRAME_MESSAGE ? 5 : 9;
}

// Gets a varint in `number`, or a length-delimited field in `bytes`; the other is zero or empty.
typedef bool td_field_visitor(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes);

// `message` must be from pb_istream_from_buffer, or one that a visitor was given. Returns false if
// it is malformed or the visitor returned false.
bool td_visit_fields(pb_istream_t *message, td_field_visitor *visit, void *context);

// The error for a reply that makes no sense.
#define td_bad_reply(error)                                                                        \
  td_fail(error, TD_INTERNAL, "the reply is malformed; is the peer a tensord?")

#endif
