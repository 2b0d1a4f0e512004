// Sending: one at a time, or many in flight.
#include "base/options.h"
#include "client/lib/connection.h"
#include "client/lib/exchange.h"

enum { LARGE_WRITE = 64 << 10 };

struct writing {
  td_client *client;
  bool has_begun;
};

// Inlined, this would slow every small write.
__attribute__((noinline)) static td_code check_not_refused(td_client *client, td_error *error) {
  bool has_input;
  TD_TRY(td_channel_look(&client->channel, &has_input, error));
  if (!has_input) return TD_OK;
  TD_TRY(td_client_read_version(client, NULL, error));
  return td_client_bad_reply(client, error); // It cannot have placed what it has not had.
}

static td_code write_to_channel(void *context, const void *data, size_t size, td_error *error) {
  struct writing *self = context;
  td_client *client = self->client;
  if (size >= LARGE_WRITE && client->settings.options.hang_up_on_refusal && client->posted == 0 &&
      self->has_begun)
    TD_TRY(check_not_refused(client, error));
  self->has_begun = true;
  return td_channel_write(&client->channel, data, size, error);
}

static td_code write_send(td_client *client, const void *send, td_error *error) {
  struct writing self = {.client = client};
  uint64_t written = client->channel.written;
  td_code code = td_encode_send(send, write_to_channel, &self, error);
  // Left with a part of a send, the daemon would take us for stalled.
  if (code == TD_OK && client->channel.written != written)
    code = td_channel_flush(&client->channel, error);
  // Half a frame cannot be taken back. Hanging up makes the daemon drop it.
  if (code && self.has_begun) td_channel_close(&client->channel);
  return code;
}

// Writes a send that has none ahead of it, and so may go on another connection.
static td_code send_alone(td_client *client, const td_send *send, td_reply_listener *listen,
                          void *answer, td_error *error) {
  td_send known;
  TD_TRY(td_options_copy(send, &known, sizeof known, error));
  td_exchange exchange = {.speak = write_send,
                          .subject = send,
                          .is_unrepeatable = known.source && !known.source_can_restart,
                          .listen = listen,
                          .answer = answer};
  return td_client_exchange(client, &exchange, error);
}

td_code td_client_send(td_client *client, const td_send *send, uint64_t *out_version,
                       td_error *error) {
  return send_alone(client, send, td_listen_for_version, out_version, error);
}

// Begins a call on the connection that has posts out.
static td_code enter_pipeline(td_client *client, td_error *error) {
  td_client_enter(client);
  return td_channel_is_open(&client->channel) ? TD_OK : td_client_check_reconnect(client, error);
}

// The newest posts, of which not a byte has been written.
static size_t count_unwritten(const td_client *client) {
  return client->channel.written == client->gathered_at ? client->gathered : 0;
}

td_code td_client_post(td_client *client, const td_send *send, td_error *error) {
  if (client->posted == 0) {
    TD_TRY(send_alone(client, send, NULL, NULL, error));
    client->gathered = 0;
  } else {
    TD_TRY(enter_pipeline(client, error));
    TD_TRY(write_send(client, send, error));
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
  if (client->standing == TD_DISMISSED)
    return td_fail(error, TD_UNAVAILABLE, "the daemon hung up before it came to this send");
  td_client_enter(client);
  client->standing = TD_UNANSWERED;
  td_code code = td_client_read_version(client, out_version, error);
  if (client->standing != TD_UNANSWERED) return code;
  return client->posted < count_unwritten(client) ? td_wrap(error, code, "it was not sent")
                                                  : td_fail_unknown(error);
}
