#include "client/lib/connection.h"

#include "base/clock.h"
#include "base/memory/allocator.h"
#include "base/text.h"
#include "client/lib/default_address.h"
#include "client/lib/dial.h"

enum { DEFAULT_PATIENCE_MS = 10000 };

static td_code open_channel(td_client *client, td_error *error) {
  const td_client_settings *settings = &client->settings;
  td_channel *channel = &client->channel;
  td_tls_client *tls = NULL;
  if (settings->address.is_tls)
    TD_TRY(td_tls_client_create(&settings->options, settings->address.host, &tls, error));
  int socket;
  td_code code = td_dial(&settings->address, settings->options.keepalive_ms, channel->deadline,
                         &channel->cancel, &socket, error);
  if (code) {
    td_tls_client_destroy(tls);
    return code;
  }
  td_channel_open(channel, socket, tls);
  client->is_remote = td_socket_is_remote(socket);
  if (settings->is_on_default_port) TD_TRY(td_check_default_port(socket, error));
  return tls ? td_tls_client_shake_hands(tls, socket, channel->deadline, &channel->cancel, error)
             : TD_OK;
}

struct greeting {
  const char *token;
  const char *client_name;
};

static bool put_greeting(pb_ostream_t *stream, const void *subject) {
  const struct greeting *greeting = subject;
  return td_put_text(stream, tensord_v1_AuthenticateRequest_token_tag, greeting->token) &&
         td_put_text(stream, tensord_v1_AuthenticateRequest_client_name_tag, greeting->client_name);
}

// With no TLS, token or name there is nothing to present, and the first request finds out as
// much, a round trip sooner.
static td_code authenticate(td_client *client, td_error *error) {
  const char *token = client->settings.token;
  const char *name = client->settings.options.client_name;
  if (!client->channel.tls && !*token && !name) return TD_OK;
  bool is_withheld =
      *token && !client->channel.tls && !td_socket_stays_here(client->channel.socket);
  TD_TRY(td_client_request(client, tensord_v1_Request_authenticate_tag, put_greeting,
                           &(struct greeting){is_withheld ? NULL : token, name}, error));
  td_code code = td_client_read_version(client, NULL, error);
  client->is_authenticated = code == TD_OK;
  if (code != TD_UNAUTHENTICATED || !is_withheld) return code;
  return td_wrap(error, code,
                 "the token was not sent, since it would cross the network in cleartext; use "
                 "tls:HOST:PORT");
}

static td_code connect_once(td_client *client, td_error *error) {
  client->connection++;
  client->is_authenticated = false;
  client->reply_state = TD_UNANSWERED;
  client->fetch_left = client->frame_left = 0;
  TD_TRY(td_client_settings_read_token(&client->settings, error));
  td_code code = open_channel(client, error);
  if (code == TD_OK) code = authenticate(client, error);
  client->last_used = td_steady_now();
  if (code == TD_OK) return TD_OK;
  td_channel_abandon(&client->channel);
  code = td_cancel_blame(&client->channel.cancel, code, error);
  return td_wrap(error, code, "cannot connect to %s",
                 td_quote(client->settings.options.address).text);
}

// The last attempt may be cut short, and then says less than the one before it.
static td_code keep_connecting(td_client *client, td_backoff *backoff, td_error *error) {
  td_cancel *cancel = &client->channel.cancel;
  client->channel.deadline = td_backoff_end(backoff);
  td_code code = connect_once(client, error);
  while (code == TD_UNAVAILABLE && td_backoff_pause(backoff, cancel)) {
    td_error cause;
    code = connect_once(client, &cause);
    if (code && code != TD_DEADLINE_EXCEEDED) td_error_set(error, "%s", cause.message);
  }
  return td_cancel_blame(cancel, code == TD_DEADLINE_EXCEEDED ? TD_UNAVAILABLE : code, error);
}

td_backoff td_client_backoff(const td_client *client, uint64_t deadline) {
  const td_client_options *options = &client->settings.options;
  uint64_t usual_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_PATIENCE_MS;
  return (td_backoff){.patience_ms =
                          options->reconnect_ms > 0 ? (uint64_t)options->reconnect_ms : usual_ms,
                      .deadline = deadline};
}

td_code td_client_check_reconnect(const td_client *client, td_error *error) {
  if (client->settings.options.reconnect_ms < 0) return td_fail_lost("reconnecting is off", error);
  if (client->posted > 0) return td_fail_lost("collect the posted sends before going on", error);
  if (client->shares > 0)
    return td_fail_lost("its shares went with it; close their handles, and unshare each", error);
  return TD_OK;
}

td_code td_client_reconnect(td_client *client, td_backoff *backoff, td_error *error) {
  TD_TRY(td_client_check_reconnect(client, error));
  td_code code = keep_connecting(client, backoff, error);
  return code ? td_wrap(error, code, "the connection to the daemon was lost") : TD_OK;
}

static td_code start(td_client *client, const td_client_options *options, td_error *error) {
  TD_TRY(td_client_settings_init(&client->settings, options, error));
  const td_client_options *known = &client->settings.options;
  client->channel.cancel =
      (td_cancel){.check = known->should_cancel, .context = known->cancel_context};
  td_client_enter(client);
  if (!known->wait_for_daemon) return connect_once(client, error);
  td_backoff backoff = td_client_backoff(client, client->channel.deadline);
  return keep_connecting(client, &backoff, error);
}

td_code td_client_connect(const td_client_options *options, td_client **out_client,
                          td_error *error) {
  td_client *client = td_allocate_zeroed(NULL, sizeof *client, error);
  if (!client) return TD_RESOURCE_EXHAUSTED;
  td_channel_init(&client->channel);
  td_code code = start(client, options, error);
  if (code)
    td_client_close(client);
  else
    *out_client = client;
  return code;
}

void td_client_close(td_client *client) {
  if (!client) return;
  td_channel_fini(&client->channel);
  td_bytes_fini(&client->download.selection);
  td_fetch_base_clear(&client->download.base);
  td_inflow_fini(&client->inflow);
  td_filled_buffers_fini(&client->filled);
  td_crew_fini(&client->crew);
  td_buffer_cache_close(client->buffer_cache);
  td_client_settings_fini(&client->settings);
  td_deallocate(NULL, client, sizeof *client);
}

void td_client_set_timeout(td_client *client, uint64_t timeout_ms) {
  client->settings.options.timeout_ms = timeout_ms;
}
