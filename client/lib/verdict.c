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
  if (tag == tensord_v1_Reply_code_tag)
    verdict->code = number <= TD_UNAUTHENTICATED ? (td_code)number : TD_UNKNOWN;
  if (tag == tensord_v1_Reply_version_tag) verdict->version = number;
  return tag != tensord_v1_Reply_message_tag || read_message(bytes, verdict->error);
}

bool td_verdict_read(td_verdict *verdict, pb_istream_t reply) {
  if (verdict->error) verdict->error->message[0] = '\0';
  return td_visit_fields(&reply, visit, verdict);
}

td_code td_decode_reply(const void *message, size_t size, uint64_t *out_version, td_error *error) {
  td_verdict verdict = {.error = error};
  if (!td_verdict_read(&verdict, pb_istream_from_buffer(message, size))) return td_bad_reply(error);
  if (out_version) *out_version = verdict.version;
  return verdict.code;
}
