// The calls whose answer is only a status: remove, copy, rollback, verify, unshare, and the wait
// for followers.
#include "base/options.h"
#include "client/lib/exchange.h"

static td_code command(td_client *client, uint32_t kind, td_body *body, const void *subject,
                       uint64_t *out_version, td_error *error) {
  td_exchange exchange = {.kind = kind,
                          .body = body,
                          .subject = subject,
                          .listen = td_listen_for_version,
                          .answer = out_version};
  return td_client_exchange(client, &exchange, error);
}

static bool put_remove(pb_ostream_t *stream, const void *name) {
  return td_put_text(stream, tensord_v1_RemoveRequest_name_tag, name);
}

td_code td_client_remove(td_client *client, const char *name, td_error *error) {
  return command(client, tensord_v1_Request_remove_tag, put_remove, name, NULL, error);
}

static bool put_verify(pb_ostream_t *stream, const void *name) {
  return td_put_text(stream, tensord_v1_VerifyRequest_name_tag, name);
}

td_code td_client_verify(td_client *client, const char *name, td_error *error) {
  return command(client, tensord_v1_Request_verify_tag, put_verify, name, NULL, error);
}

static bool put_unshare(pb_ostream_t *stream, const void *version) {
  return td_put_number(stream, tensord_v1_UnshareRequest_version_tag, *(const uint64_t *)version);
}

td_code td_client_unshare(td_client *client, uint64_t version, td_error *error) {
  td_code code =
      command(client, tensord_v1_Request_unshare_tag, put_unshare, &version, NULL, error);
  // A connection that has ended has let go of all its shares.
  if (client->shares == 0 || (code && td_channel_is_open(&client->channel))) return code;
  client->shares--;
  return TD_OK;
}

static bool put_copy(pb_ostream_t *stream, const void *subject) {
  const td_copy *copy = subject;
  return td_put_text(stream, tensord_v1_CopyRequest_name_tag, copy->name) &&
         td_put_text(stream, tensord_v1_CopyRequest_new_name_tag, copy->new_name) &&
         td_put_text(stream, tensord_v1_CopyRequest_device_tag, copy->device) &&
         td_put_number(stream, tensord_v1_CopyRequest_is_move_tag, copy->is_move);
}

td_code td_client_copy(td_client *client, const td_copy *copy, uint64_t *out_version,
                       td_error *error) {
  td_copy known;
  TD_TRY(td_options_copy(copy, &known, sizeof known, error));
  return command(client, tensord_v1_Request_copy_tag, put_copy, &known, out_version, error);
}

struct rollback {
  const char *name;
  uint64_t version;
};

static bool put_rollback(pb_ostream_t *stream, const void *subject) {
  const struct rollback *rollback = subject;
  return td_put_text(stream, tensord_v1_RollbackRequest_name_tag, rollback->name) &&
         td_put_number(stream, tensord_v1_RollbackRequest_version_tag, rollback->version);
}

td_code td_client_rollback(td_client *client, const char *name, uint64_t version,
                           uint64_t *out_version, td_error *error) {
  return command(client, tensord_v1_Request_rollback_tag, put_rollback,
                 &(struct rollback){name, version}, out_version, error);
}

struct awaiting {
  const char *name;
  uint64_t version;
  uint32_t count;
  int64_t wait_ms;
};

static bool put_awaiting(pb_ostream_t *stream, const void *subject) {
  const struct awaiting *request = subject;
  return td_put_text(stream, tensord_v1_AwaitFollowersRequest_name_tag, request->name) &&
         td_put_number(stream, tensord_v1_AwaitFollowersRequest_version_tag, request->version) &&
         td_put_number(stream, tensord_v1_AwaitFollowersRequest_count_tag, request->count) &&
         td_put_number(stream, tensord_v1_AwaitFollowersRequest_wait_ms_tag,
                       (uint64_t)request->wait_ms);
}

td_code td_client_await_followers(td_client *client, const char *name, uint64_t version,
                                  uint32_t count, int64_t wait_ms, td_error *error) {
  struct awaiting request = {name, version, count, wait_ms};
  td_exchange exchange = {.kind = tensord_v1_Request_await_followers_tag,
                          .body = put_awaiting,
                          .subject = &request,
                          .wait_ms = &request.wait_ms,
                          .listen = td_listen_for_version};
  return td_client_exchange(client, &exchange, error);
}
