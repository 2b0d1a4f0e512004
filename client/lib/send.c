// Sending: one at a time, or many in flight.
#include "client/lib/send.h"

#include "base/options.h"
#include "base/random.h"
#include "client/lib/connection.h"
#include "client/lib/drafts.h"
#include "client/lib/encoder.h"
#include "client/lib/exchange.h"
#include "client/lib/matching.h"
#include "client/lib/reservation.h"

enum {
  LARGE_WRITE = 64 << 10,
  // A smaller send fits in the sockets' buffers, so resuming it would save little.
  SMALLEST_RESUMED_SEND = 4 << 20,
};

struct sending {
  td_send send;
  const td_draft_part *part; // NULL unless the send can be resumed.
  td_outflow *outflow;       // NULL unless the send is encoded.
};

struct writing {
  td_client *client;
  bool has_begun;
};

static td_code check_not_refused(td_client *client, td_error *error) {
  bool has_input;
  TD_TRY(td_channel_look(&client->channel, &has_input, error));
  if (!has_input) return TD_OK;
  TD_TRY(td_client_read_version(client, NULL, error));
  return td_client_bad_reply(client, error); // The daemon cannot have placed what it has not had.
}

// Inlined, this would slow every small write.
__attribute__((noinline)) static td_code write_until_refused(struct writing *self, td_span data,
                                                             td_error *error) {
  enum { SIZE_BETWEEN_LOOKS = 16 * TD_MIB };
  while (data.size > 0) {
    if (self->has_begun) TD_TRY(check_not_refused(self->client, error));
    self->has_begun = true;
    td_span piece = td_span_take(&data, td_min(data.size, SIZE_BETWEEN_LOOKS));
    TD_TRY(td_channel_write(&self->client->channel, piece.data, piece.size, error));
  }
  return TD_OK;
}

static td_code write_to_channel(void *context, const void *data, size_t size, td_error *error) {
  struct writing *self = context;
  td_client *client = self->client;
  if (size >= LARGE_WRITE && client->settings.options.hang_up_on_refusal && client->posted == 0)
    return write_until_refused(self, (td_span){data, size}, error);
  self->has_begun = true;
  return td_channel_write(&client->channel, data, size, error);
}

static td_code write_frames(struct writing *self, const struct sending *sending, td_error *error) {
  td_client *client = self->client;
  const td_send *send = &sending->send;
  uint64_t offset = client->traffic.size = sending->part ? sending->part->offset : 0;
  if (!sending->outflow)
    return td_encode_known_send(send, sending->part, write_to_channel, self, &client->traffic,
                                error);
  TD_TRY(td_encode_send_header(send, sending->part, write_to_channel, self, error));
  return td_outflow_write(client, sending->outflow, send, offset, error);
}

static td_code write_send(td_client *client, const void *subject, td_error *error) {
  const struct sending *sending = subject;
  struct writing self = {.client = client};
  uint64_t written = client->channel.written;
  td_code code = write_frames(&self, sending, error);
  // Left with a part of a send, the daemon would take us for stalled.
  if (code == TD_OK && client->channel.written != written)
    code = td_channel_flush(&client->channel, error);
  // Half a frame cannot be taken back. Hanging up makes the daemon drop it.
  if (code && self.has_begun) td_channel_close(&client->channel);
  return code;
}

static td_code copy_send(const td_send *send, struct sending *out_sending, td_error *error) {
  out_sending->part = NULL;
  out_sending->outflow = NULL;
  if (!send || send->struct_size != sizeof *send)
    return td_options_copy(send, &out_sending->send, sizeof *send, error);
  out_sending->send = *send; // With its size known, this copy costs a small send less.
  return TD_OK;
}

// Writes a send that has no other ahead of it, and so may go on another connection.
static td_code send_alone(td_client *client, const struct sending *sending,
                          td_reply_listener *listen, void *answer, td_error *error) {
  int64_t wait_ms = td_send_wait_ms(&sending->send);
  td_exchange exchange = {.speak = write_send,
                          .subject = sending,
                          .wait_ms = &wait_ms,
                          .is_unrepeatable = !td_send_can_read_again(&sending->send),
                          .listen = listen,
                          .answer = answer};
  return td_client_continue(client, &exchange, error);
}

// A send that can be resumed is one part of a draft: of the caller's draft, or else of its own.
struct upload {
  struct sending sending;
  td_draft_part part;
  bool is_resumed;
  bool is_in_doubt; // The part was written whole, and the daemon has not said what became of it.
  uint64_t version;
  td_backoff backoff;
};

static void start_part(struct upload *self) {
  uint64_t draft = self->sending.send.draft;
  self->part = (td_draft_part){
      .draft = draft ? draft : td_random(), .key = td_random(), .opens_draft = !draft};
  self->is_resumed = false;
}

// Asks what became of the part, and sets either `version` or where the next attempt starts.
static td_code find_offset(td_client *client, struct upload *self, td_error *error) {
  td_draft_reply state;
  td_code code = td_draft_ask(client, self->part.draft, self->part.key, 0, &state, error);
  // A daemon that does not know the draft may have committed it before a restart.
  if (code && code != TD_ABORTED && self->is_in_doubt) return td_fail_unknown(error);
  self->is_in_doubt = false;
  if ((code == TD_ABORTED || code == TD_NOT_FOUND) && !self->sending.send.draft) {
    start_part(self);
    return TD_OK;
  }
  if (code) return code;
  if (state.written > td_send_size(&self->sending.send)) return td_client_bad_reply(client, error);
  self->version = state.info.version;
  client->replaced = state.info.replaced;
  if (self->version || state.written > self->part.offset) td_backoff_reset(&self->backoff);
  self->part.offset = state.written;
  self->part.opens_draft = false;
  self->is_resumed = true;
  return TD_OK;
}

static td_code upload(td_client *client, struct upload *self, td_error *error) {
  td_exchange exchange = {.speak = write_send,
                          .subject = &self->sending,
                          .listen = td_listen_for_version,
                          .answer = &self->version};
  td_cancel *cancel = &client->channel.cancel;
  for (;;) {
    TD_TRY(td_client_prepare(client, error));
    td_code code = td_client_attempt(client, &exchange, &self->is_in_doubt, error);
    // The draft may have ended, or been committed, since the daemon told of the offset.
    bool is_outdated = self->is_resumed && code == TD_ABORTED;
    if (!is_outdated && !td_client_may_retry(client, code))
      return self->is_in_doubt ? td_fail_unknown(error) : code;
    TD_TRY(find_offset(client, self, error));
    if (self->version) return TD_OK;
    if (!td_backoff_pause(&self->backoff, cancel)) {
      code = td_fail_lost("the send gets no further", error);
      return td_cancel_blame(cancel, code, error);
    }
  }
}

// If the answer to the commit is lost, the draft tells what became of the part.
static td_code write_in_place(td_client *client, struct upload *self, bool *out_is_done,
                              td_error *error) {
  td_code code = td_write_in_place(client, &self->sending.send, &self->part, out_is_done,
                                   &self->version, error);
  self->is_in_doubt = code == TD_UNKNOWN && td_client_may_retry(client, TD_UNAVAILABLE);
  if (!self->is_in_doubt) return code;
  TD_TRY(find_offset(client, self, error));
  *out_is_done = self->version;
  return TD_OK;
}

static td_code send_resumably(td_client *client, const struct sending *sending,
                              uint64_t *out_version, td_error *error) {
  td_client_allow_wait(client, (uint64_t)td_send_wait_ms(&sending->send));
  struct upload self = {.sending = {sending->send, &self.part, sending->outflow},
                        .backoff = td_client_backoff(client, client->channel.deadline)};
  start_part(&self);
  bool is_done = false;
  if (sending->send.draft) TD_TRY(write_in_place(client, &self, &is_done, error));
  if (!is_done) TD_TRY(upload(client, &self, error));
  if (out_version) *out_version = self.version;
  return TD_OK;
}

// Makes a send and waits for its result, under the clock that is running.
static td_code place(td_client *client, const struct sending *sending, uint64_t *out_version,
                     td_error *error) {
  const td_send *send = &sending->send;
  if ((send->draft || td_send_size(send) >= SMALLEST_RESUMED_SEND) &&
      td_send_can_read_again(send) && client->settings.options.reconnect_ms >= 0)
    return send_resumably(client, sending, out_version, error);
  return send_alone(client, sending, td_listen_for_version, out_version, error);
}

// Sends with blocks

bool td_send_may_encode(const td_client *client, const td_send *send) {
  return client->settings.options.encoding != TD_ENCODING_PLAIN && send->name && !send->draft &&
         !send->boxes && send->count > 0;
}

// Gives up whatever may have got the send refused, and returns whether it can be made again. A
// patch fails its check if the base is wrong, and any block does if the caller's data changes
// meanwhile.
static bool rely_on_less(struct sending *sending, td_code code) {
  td_outflow *outflow = sending->outflow;
  if (code == TD_FAILED_PRECONDITION && outflow->has_patched) {
    for (size_t i = 0; i < sending->send.count; i++)
      outflow->bases[i].to = 0;
  } else if (code == TD_INVALID_ARGUMENT && outflow->has_compressed) {
    outflow->must_not_compress = true;
  } else {
    return false;
  }
  outflow->has_patched = outflow->has_compressed = false;
  if (td_send_can_read_again(&sending->send)) return true;
  sending->send.tensors = outflow->copies;
  sending->send.source = NULL;
  return outflow->is_copied;
}

td_code td_send_encoded(td_client *client, const td_send *send, td_outflow *outflow,
                        uint64_t *out_version, td_error *error) {
  struct sending sending = {.send = *send, .outflow = outflow};
  client->traffic = (td_traffic){0};
  td_client_enter(client);
  for (;;) {
    td_code code = place(client, &sending, out_version, error);
    if (client->reply_state != TD_ANSWERED || !rely_on_less(&sending, code)) return code;
  }
}

static td_code find_bases(const td_send *send, td_arena *arena, td_send_base **out_bases,
                          td_error *error) {
  td_matching matching;
  TD_TRY(td_matching_init(&matching, send->base, send->base_count, arena, error));
  td_send_base *bases = *out_bases = td_arena_allocate(arena, send->count, sizeof *bases, error);
  if (!bases) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < send->count; i++) {
    const td_view *tensor = &send->tensors[i];
    const td_view *held = td_matching_find(&matching, tensor->name, i);
    bool can_serve = held && held->data && held->dtype == tensor->dtype;
    bases[i] = can_serve ? (td_send_base){held->data, 0, td_base_reach(held->size, tensor->size)}
                         : (td_send_base){0};
  }
  return TD_OK;
}

static td_code send_changes(td_client *client, const td_send *send, uint64_t *out_version,
                            td_error *error) {
  td_arena arena = {0};
  td_outflow outflow = {0};
  td_code code = send->base_count > 0 ? find_bases(send, &arena, &outflow.bases, error) : TD_OK;
  if (code == TD_OK) code = td_send_encoded(client, send, &outflow, out_version, error);
  td_arena_fini(&arena);
  return code;
}

static bool may_gain(const td_client *client, const td_send *send) {
  if (td_send_size(send) < TD_DELTA_LEAST_TRANSFER_SIZE || !td_send_may_encode(client, send))
    return false;
  bool has_chance = send->base_count > 0;
  for (size_t i = 0; !has_chance && i < send->count; i++)
    has_chance = td_outflow_may_compress(client, &send->tensors[i]);
  return has_chance;
}

td_code td_client_send(td_client *client, const td_send *send, uint64_t *out_version,
                       td_error *error) {
  struct sending sending;
  TD_TRY(copy_send(send, &sending, error));
  const td_send *known = &sending.send;
  if (known->base_count > 0 && !td_send_can_read_again(known))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a send with a base needs a source that can restart or seek");
  if (known->base_count > 0 && known->push)
    return td_fail(error, TD_INVALID_ARGUMENT, "a queue's item has no earlier version, so no base");
  if (may_gain(client, known)) return send_changes(client, known, out_version, error);
  client->traffic = (td_traffic){0};
  td_client_enter(client);
  bool is_done = false;
  if (client->settings.address.is_unix && td_send_size(known) >= TD_LEAST_SIZE_IN_PLACE)
    TD_TRY(td_send_in_place(client, known, &is_done, out_version, error));
  return is_done ? TD_OK : place(client, &sending, out_version, error);
}

td_code td_send_over_socket(td_client *client, const td_send *send, uint64_t *out_version,
                            td_error *error) {
  if (may_gain(client, send)) return send_changes(client, send, out_version, error);
  client->traffic = (td_traffic){0};
  return place(client, &(struct sending){.send = *send}, out_version, error);
}

// Many sends in flight

static void start_pipeline_clock(td_client *client) {
  td_client_enter(client);
  if (client->posts_wait_ms) td_client_allow_wait(client, client->posts_wait_ms);
}

// Begins a call on the connection that has posts out.
static td_code enter_pipeline(td_client *client, td_error *error) {
  start_pipeline_clock(client);
  return td_channel_is_open(&client->channel) ? TD_OK : td_client_check_reconnect(client, error);
}

// The newest posts, of which not a byte has been written.
static size_t count_unwritten(const td_client *client) {
  return client->channel.written == client->gathered_at ? client->gathered : 0;
}

td_code td_client_post(td_client *client, const td_send *send, td_error *error) {
  struct sending sending;
  TD_TRY(copy_send(send, &sending, error));
  client->traffic = (td_traffic){0};
  uint64_t wait_ms = (uint64_t)td_send_wait_ms(&sending.send);
  if (client->posted == 0 || wait_ms > client->posts_wait_ms) client->posts_wait_ms = wait_ms;
  if (client->posted == 0) {
    td_client_enter(client);
    TD_TRY(send_alone(client, &sending, NULL, NULL, error));
    client->gathered = 0;
  } else {
    TD_TRY(enter_pipeline(client, error));
    TD_TRY(write_send(client, &sending, error));
  }
  client->posted++;
  client->gathered = client->channel.output_size > 0 ? count_unwritten(client) + 1 : 0;
  client->gathered_at = client->channel.written;
  return TD_OK;
}

td_code td_client_flush(td_client *client, td_error *error) {
  if (client->posted == 0) return TD_OK;
  TD_TRY(enter_pipeline(client, error));
  return td_channel_flush(&client->channel, error);
}

td_code td_client_collect(td_client *client, uint64_t *out_version, td_error *error) {
  if (client->posted == 0)
    return td_fail(error, TD_FAILED_PRECONDITION, "there is no posted send to collect");
  client->posted--;
  if (client->reply_state == TD_DISMISSED)
    return td_fail(error, TD_UNAVAILABLE, "the daemon hung up before it came to this send");
  start_pipeline_clock(client);
  client->reply_state = TD_UNANSWERED;
  td_code code = td_client_read_version(client, out_version, error);
  if (client->reply_state != TD_UNANSWERED) return code;
  return client->posted < count_unwritten(client) ? td_wrap(error, code, "it was not sent")
                                                  : td_fail_unknown(error);
}
