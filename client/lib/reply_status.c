#include "client/lib/reply_status.h"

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
  td_reply_status *status = context;
  if (tag == tensord_v1_Reply_code_tag) status->code = td_code_of_number(number);
  if (tag == tensord_v1_Reply_closing_tag) status->is_closing = number;
  if (tag == tensord_v1_Reply_version_tag) status->version = number;
  if (tag == tensord_v1_Reply_replaced_tag) status->replaced = number;
  return tag != tensord_v1_Reply_message_tag || read_message(bytes, status->error);
}

// Reads the varint field `tag` if the bytes start with it. Returns its size, or else 0.
static size_t read_number(const uint8_t *bytes, size_t size, uint32_t tag, uint64_t *out_number) {
  uint64_t key;
  size_t key_size = td_varint_load(bytes, td_min(size, TD_MAX_VARINT_SIZE), &key);
  if (key_size == 0 || key != (tag << 3 | PB_WT_VARINT)) return 0;
  size_t number_size =
      td_varint_load(bytes + key_size, td_min(size - key_size, TD_MAX_VARINT_SIZE), out_number);
  return number_size ? key_size + number_size : 0;
}

// The reply to a send that succeeded. nanopb would make a call for each of its bytes.
static bool read_placed(td_reply_status *status, const uint8_t *reply, size_t size) {
  size_t used = read_number(reply, size, tensord_v1_Reply_version_tag, &status->version);
  if (used == 0) return false;
  used += read_number(reply + used, size - used, tensord_v1_Reply_replaced_tag, &status->replaced);
  return used == size;
}

bool td_reply_status_read(td_reply_status *status, const uint8_t *reply, size_t size) {
  if (read_placed(status, reply, size)) return true;
  if (status->error) status->error->message[0] = '\0';
  pb_istream_t stream = pb_istream_from_buffer(reply, size);
  if (!td_visit_fields(&stream, visit, status)) return false;
  if (status->code && status->error && !*status->error->message)
    td_error_set(status->error, "the daemon refused, and gave no cause");
  return true;
}

td_code td_decode_reply(const void *message, size_t size, uint64_t *out_version, td_error *error) {
  td_reply_status status = {.error = error};
  if (!td_reply_status_read(&status, message, size)) return td_bad_reply(error);
  if (out_version) *out_version = status.version;
  return status.code;
}
