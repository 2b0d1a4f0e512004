// What the rest of the client library needs of the encoder.
#ifndef TD_CLIENT_ENCODER_H
#define TD_CLIENT_ENCODER_H

#include "client/lib/fields.h"
#include "tensord/client.h"

// Where in a draft the data of a send goes. See SendHeader in tensord.proto.
typedef struct td_draft_part {
  uint64_t draft;
  uint64_t key;    // The header's `part`.
  uint64_t offset; // At most the send's size.
  bool opens_draft;
} td_draft_part;

// As td_encode_send, for a struct that has all of this release's fields. `part` may be NULL. It
// adds the data to `traffic` as that is written.
TD_MUST_USE td_code td_encode_known_send(const td_send *send, const td_draft_part *part,
                                         td_sink *sink, void *sink_context, td_traffic *traffic,
                                         td_error *error);

// Writes only the header, with a manifest, for the caller to follow with the data's frames.
TD_MUST_USE td_code td_encode_send_header(const td_send *send, const td_draft_part *part,
                                          td_sink *sink, void *sink_context, td_error *error);

static inline bool td_send_can_read_again(const td_send *send) {
  return !send->source || send->source_can_restart || send->source_can_seek;
}

// How long the daemon may keep a send waiting, on top of the timeout.
static inline int64_t td_send_wait_ms(const td_send *send) {
  return send->push ? send->push->wait_ms : 0;
}

// The size of the tensors' data.
uint64_t td_send_size(const td_send *send);

// Fails with TD_INVALID_ARGUMENT if td_put_draft_opening cannot describe the send.
TD_MUST_USE td_code td_check_draft_opening(const td_send *send, td_error *error);

// The body of an open_draft request. `subject` is a td_send.
bool td_put_draft_opening(pb_ostream_t *stream, const void *subject);

// The SendHeader of a write into an open draft, which must pass td_check_draft_write first.
TD_MUST_USE td_code td_check_draft_write(const td_send *send, td_error *error);
bool td_put_draft_write(pb_ostream_t *stream, const td_send *send, const td_draft_part *part);

#endif
