#include "client/lib/client.h"

#include "base/allocator.h"
#include "base/clock.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "base/options.h"
#include "client/lib/dial.h"
#include "client/lib/verdict.h"

enum { LARGE_WRITE = 64 << 10 };

static uint64_t deadline_after(uint64_t timeout_ms) {
  return timeout_ms ? td_add(td_steady_now(), td_multiply(timeout_ms, 1000)) : TD_NO_DEADLINE;
}

td_code td_client_connect(const td_client_options *options, td_client **out_client,
                          td_error *error) {
  td_client_options known;
  TD_TRY(td_options_copy(options, &known, sizeof known, error));
  td_client *client = td_allocate_zeroed(NULL, sizeof *client, error);
  if (!client) return TD_RESOURCE_EXHAUSTED;
  int socket;
  td_code code = td_dial(known.address ? known.address : td_default_address(),
                         deadline_after(known.timeout_ms), &socket, error);
  if (code) {
    td_deallocate(NULL, client, sizeof *client);
    return code;
  }
  td_channel_init(&client->channel, socket);
  client->timeout_ms = known.timeout_ms;
  client->hangs_up_on_refusal = known.hang_up_on_refusal;
  *out_client = client;
  return TD_OK;
}

void td_client_close(td_client *client) {
  if (!client) return;
  td_channel_fini(&client->channel);
  td_deallocate(NULL, client, sizeof *client);
}

void td_client_set_timeout(td_client *client, uint64_t timeout_ms) {
  client->timeout_ms = timeout_ms;
}

td_code td_client_enter(td_client *client, td_error *error) {
  client->channel.deadline = deadline_after(client->timeout_ms);
  if (client->channel.socket >= 0) return TD_OK;
  return td_fail(error, TD_UNAVAILABLE, "the connection was closed by an earlier failure");
}

void td_client_allow_wait(td_client *client, int64_t wait_ms) {
  // The daemon's own answer at the end of the wait should come first, so that the connection lives.
  client->channel.deadline = td_add(client->channel.deadline, td_multiply((uint64_t)wait_ms, 1000));
}

td_code td_client_bad_reply(td_client *client, td_error *error) {
  td_channel_close(&client->channel);
  return td_bad_reply(error);
}

static td_code read_frame_header(td_client *client, bool *out_is_data, uint64_t *out_size,
                                 td_error *error) {
  const uint8_t *bytes;
  TD_TRY(td_channel_take(&client->channel, 1, &bytes, error));
  *out_is_data = bytes[0] == tensord_v1_FrameType_FRAME_DATA;
  if (!*out_is_data && bytes[0] != tensord_v1_FrameType_FRAME_MESSAGE)
    return td_client_bad_reply(client, error);
  size_t length_size = td_frame_header_size(bytes[0]) - 1;
  TD_TRY(td_channel_take(&client->channel, length_size, &bytes, error));
  *out_size = td_load_big_endian(bytes, length_size);
  uint64_t limit = *out_is_data ? client->fetch_left : TD_MAX_REPLY_SIZE;
  return *out_size <= limit ? TD_OK : td_client_bad_reply(client, error);
}

static td_code read_reply_body(td_client *client, uint64_t size, td_verdict *verdict,
                               pb_istream_t *out_reply) {
  const uint8_t *bytes;
  TD_TRY(td_channel_take(&client->channel, size, &bytes, verdict->error));
  *out_reply = pb_istream_from_buffer(bytes, size);
  if (!td_verdict_read(verdict, bytes, size)) return td_client_bad_reply(client, verdict->error);
  return verdict->code;
}

static td_code read_reply(td_client *client, td_verdict *verdict, pb_istream_t *out_reply) {
  bool is_data;
  uint64_t size;
  TD_TRY(read_frame_header(client, &is_data, &size, verdict->error));
  if (is_data) return td_client_bad_reply(client, verdict->error);
  return read_reply_body(client, size, verdict, out_reply);
}

td_code td_client_read_reply(td_client *client, pb_istream_t *out_reply, td_error *error) {
  return read_reply(client, &(td_verdict){.error = error}, out_reply);
}

td_code td_client_read_version(td_client *client, uint64_t *out_version, td_error *error) {
  td_verdict verdict = {.error = error};
  pb_istream_t reply;
  TD_TRY(read_reply(client, &verdict, &reply));
  if (out_version) *out_version = verdict.version;
  return TD_OK;
}

// A Reply may come in place of a data frame, and ends the fetch with its error.
static td_code begin_data_frame(td_client *client, td_error *error) {
  bool is_data;
  uint64_t size;
  TD_TRY(read_frame_header(client, &is_data, &size, error));
  if (is_data) {
    client->frame_left = size;
    return TD_OK;
  }
  client->fetch_left = 0;
  pb_istream_t reply;
  TD_TRY(read_reply_body(client, size, &(td_verdict){.error = error}, &reply));
  return td_client_bad_reply(client, error);
}

td_code td_client_read_data(td_client *client, void *data, size_t size, td_error *error) {
  for (size_t done = 0; done < size;) {
    if (client->frame_left == 0) TD_TRY(begin_data_frame(client, error));
    size_t piece = td_min(size - done, client->frame_left);
    TD_TRY(td_channel_read(&client->channel, (char *)data + done, piece, error));
    client->frame_left -= piece;
    client->fetch_left -= piece;
    done += piece;
  }
  return TD_OK;
}

static td_code begin_call(td_client *client, td_error *error) {
  TD_TRY(td_client_enter(client, error));
  while (client->fetch_left > 0) {
    char unwanted[16 << 10];
    td_code code =
        td_client_read_data(client, unwanted, td_min(sizeof unwanted, client->fetch_left), error);
    if (client->channel.socket < 0) return code;
  }
  return TD_OK;
}

static td_code check_not_pipelining(const td_client *client, td_error *error) {
  if (client->posted == 0 || client->channel.socket < 0) return TD_OK;
  return td_fail(error, TD_FAILED_PRECONDITION, "collect the %zu posted sends first",
                 client->posted);
}

struct writing {
  td_client *client;
  bool has_begun;
  td_code code;
  td_error *error;
};

static td_code write_to_channel(void *context, const void *data, size_t size, td_error *error) {
  struct writing *self = context;
  td_client *client = self->client;
  bool looks_for_refusal =
      client->hangs_up_on_refusal && client->posted == 0 && self->has_begun && size >= LARGE_WRITE;
  if (looks_for_refusal && td_channel_has_input(&client->channel)) {
    TD_TRY(td_client_read_version(client, NULL, error));
    return td_client_bad_reply(client, error); // It cannot have placed what it has not had.
  }
  self->has_begun = true;
  return self->code = td_channel_write(&client->channel, data, size, error);
}

static bool write_from_stream(pb_ostream_t *stream, const pb_byte_t *data, size_t size) {
  struct writing *self = stream->state;
  return write_to_channel(self, data, size, self->error) == TD_OK;
}

td_code td_client_request(td_client *client, uint32_t kind, td_body *body, const void *subject,
                          td_error *error) {
  TD_TRY(check_not_pipelining(client, error));
  TD_TRY(begin_call(client, error));
  pb_ostream_t sizing = PB_OSTREAM_SIZING;
  td_put_message(&sizing, kind, body, subject);
  struct writing self = {.client = client, .error = error};
  pb_ostream_t stream = {.callback = write_from_stream, .state = &self, .max_size = SIZE_MAX};
  if (td_put_frame_header(&stream, tensord_v1_FrameType_FRAME_REQUEST, sizing.bytes_written))
    td_put_message(&stream, kind, body, subject);
  return self.code;
}

// A daemon that hangs up in the middle of a send leaves a reply that says why.
static void explain_hang_up(td_client *client, td_error *error) {
  td_error cause;
  td_verdict verdict = {.error = &cause};
  pb_istream_t reply;
  if (client->posted == 0 && read_reply(client, &verdict, &reply) && verdict.code)
    td_error_set(error, "the daemon hung up: %s", cause.message);
}

td_code td_client_post(td_client *client, const td_send *send, td_error *error) {
  TD_TRY(begin_call(client, error));
  struct writing self = {.client = client};
  uint64_t transmissions = client->channel.transmissions;
  td_code code = td_encode_send(send, write_to_channel, &self, error);
  // Left with a part of a send, the daemon would take us for stalled.
  if (code == TD_OK && client->channel.transmissions != transmissions)
    code = self.code = td_channel_flush(&client->channel, error);
  if (code == TD_OK) client->posted++;
  // Half a frame cannot be taken back. Hanging up makes the daemon drop it.
  if (code && self.has_begun) td_channel_close(&client->channel);
  if (self.code == TD_UNAVAILABLE) explain_hang_up(client, error);
  return code;
}

td_code td_client_flush(td_client *client, td_error *error) {
  TD_TRY(begin_call(client, error));
  return td_channel_flush(&client->channel, error);
}

static td_code collect(td_client *client, uint64_t *out_version, td_error *error) {
  client->posted--;
  return td_client_read_version(client, out_version, error);
}

td_code td_client_collect(td_client *client, uint64_t *out_version, td_error *error) {
  TD_TRY(td_client_enter(client, error));
  if (client->posted == 0)
    return td_fail(error, TD_FAILED_PRECONDITION, "there is no posted send to collect");
  return collect(client, out_version, error);
}

td_code td_client_send(td_client *client, const td_send *send, uint64_t *out_version,
                       td_error *error) {
  TD_TRY(check_not_pipelining(client, error));
  TD_TRY(td_client_post(client, send, error));
  return collect(client, out_version, error);
}
