#include "client/lib/verdict.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "tensord/encoder.h"

// The text is escaped, since we cannot know that the peer is a tensord and it may be printed.
static bool read_message(pb_istream_t *bytes, td_error *error) {
  if (!error) return true;
  char text[sizeof error->message];
  size_t size = td_min(bytes->bytes_left, sizeof text);
  if (!pb_read(bytes, (pb_byte_t *)text, size)) return false;
  td_escape(text, size, error->message, sizeof error->message);
  return true;
}

static bool visit(void *context, uint32_t tag, uint64_t number, pb_istream_t *bytes) {
  td_verdict *verdict = context;
  if (tag == tensord_v1_Reply_code_tag) verdict->code = td_code_of_number(number);
  if (tag == tensord_v1_Reply_closing_tag) verdict->is_closing = number;
  if (tag == tensord_v1_Reply_version_tag) verdict->version = number;
  return tag != tensord_v1_Reply_message_tag || read_message(bytes, verdict->error);
}

// The reply to a send that succeeded. nanopb would make a call for each of its bytes.
static bool read_lone_version(const uint8_t *reply, size_t size, uint64_t *out_version) {
  return size >= 2 && size <= 1 + TD_MAX_VARINT_SIZE &&
         reply[0] == (tensord_v1_Reply_version_tag << 3 | PB_WT_VARINT) &&
         td_varint_load(reply + 1, size - 1, out_version) == size - 1;
}

bool td_verdict_read(td_verdict *verdict, const uint8_t *reply, size_t size) {
  if (read_lone_version(reply, size, &verdict->version)) return true;
  if (verdict->error) verdict->error->message[0] = '\0';
  pb_istream_t stream = pb_istream_from_buffer(reply, size);
  return td_visit_fields(&stream, visit, verdict);
}

td_code td_decode_reply(const void *message, size_t size, uint64_t *out_version, td_error *error) {
  td_verdict verdict = {.error = error};
  if (!td_verdict_read(&verdict, message, size)) return td_bad_reply(error);
  if (out_version) *out_version = verdict.version;
  return verdict.code;
}
