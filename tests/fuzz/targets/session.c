// A connection from its first byte: native frames, or HTTP/1. Each reply must be well-formed.
#include "base/text.h"
#include "tests/fuzz/conversation.h"
#include "wire/frame.h"

// The body of a frame whose type is the part's number, less this.
enum { PART_FRAME = FIRST_OWN_PART };

static void play(conversation *self, td_field part) {
  if (part.number > PART_FRAME + TD_LAST_FRAME_TYPE) return;
  td_frame frame = {(uint8_t)(part.number - PART_FRAME), part.bytes.size};
  uint8_t header[TD_MAX_FRAME_HEADER_SIZE];
  td_bytes bytes = {0};
  append(&bytes, header, td_frame_write(frame, header));
  append(&bytes, part.bytes.data, part.bytes.size);
  conversation_say(self, td_bytes_span(&bytes));
  td_bytes_fini(&bytes);
}

static void assert_reply(td_span body) {
  Tensord__V1__Reply *reply = tensord__v1__reply__unpack(NULL, body.size, body.data);
  assert_non_null(reply);
  td_span message = td_span_of_field(reply->message);
  td_error_set(&last_error, "%.*s", (int)message.size, message.data);
  assert_true(td_is_utf8((const char *)message.data, message.size));
  succeeded((td_code)reply->code);
  tensord__v1__reply__free_unpacked(reply, NULL);
}

static void assert_replies(td_span output) {
  while (output.size > 0) {
    td_frame frame;
    bool is_whole;
    assert_ok(td_frame_read(&(td_frame_reader){0}, &output, &frame, &is_whole, &last_error));
    if (!is_whole || frame.size > output.size) return;
    td_span body = td_span_take(&output, frame.size);
    if (frame.type == TD_FRAME_MESSAGE)
      assert_reply(body);
    else
      assert_int_equal(frame.type, TD_FRAME_DATA);
  }
}

void fuzz(td_span input) {
  conversation self;
  conversation_init(&self, input);
  conversation_play(&self, input, play);
  if (self.first_byte < 'A' || self.first_byte > 'Z') assert_replies(td_bytes_span(&self.heard));
  conversation_fini(&self);
}
