#include "daemon/follow/connector.h"

#include <netdb.h>
#include <poll.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory/allocator.h"
#include "client/lib/dial.h"
#include "client/lib/settings.h"
#include "client/lib/socket.h"
#include "client/lib/tls.h"
#include "daemon/access/secret.h"
#include "net/owner.h"
#include "net/tcp.h"

// Stripes are read in turn, and each must gather speed while it waits for its turn.
enum { RECEIVE_BUFFER_SIZE = 3 << 20 };

struct td_uplink_stream {
  int socket;
  td_tls_client *tls; // NULL in cleartext.
  bool stays_here;
};

// One connection that is being made.
struct opening {
  const td_outgoing_policy *policy;
  const td_stream_plan *plan;
  td_client_settings settings;
  td_cancel cancel;
  td_uplink_stream *stream;
};

// The rules

static bool is_allowed(const td_outgoing_policy *policy, td_ip ip) {
  for (size_t i = 0; i < policy->allowed_count; i++) {
    if (td_network_has(&policy->allowed[i], ip)) return true;
  }
  return false;
}

// Any public authority would vouch for a stranger's host, so a referral needs the configured one.
static bool goes_by_certificate(const struct opening *self) {
  return self->settings.address.is_tls &&
         (!self->plan->is_referral || self->settings.options.tls_ca_file);
}

// An address on this host means nothing if it comes from a source on another.
static td_code check_local(const struct opening *self, td_error *error) {
  const td_stream_plan *plan = self->plan;
  if (!plan->is_referral || (plan->referrer && plan->referrer->stays_here)) return TD_OK;
  return td_fail(error, TD_PERMISSION_DENIED,
                 "a source on another host has referred to an address on this one");
}

static td_code check_ip(const struct opening *self, td_ip ip, td_error *error) {
  if (goes_by_certificate(self)) return TD_OK;
  if (td_ip_is_loopback(ip)) return check_local(self, error);
  if (is_allowed(self->policy, ip)) return TD_OK;
  return td_fail(error, TD_PERMISSION_DENIED,
                 "%s is not on this daemon's --allow list; add it, or %s", td_ip_text(ip).text,
                 self->settings.address.is_tls ? "give --follow-tls-ca" : "use tls:HOST:PORT");
}

// Any local user can listen on loopback, and would be shown the token.
static td_code check_owner(const struct opening *self, td_ip ip, td_error *error) {
  if (!self->plan->is_referral || goes_by_certificate(self) || is_allowed(self->policy, ip))
    return TD_OK;
  td_owner owner = td_owner_of_peer(self->stream->socket);
  if (td_owner_is_trusted(owner)) return TD_OK;
  return td_fail(error, TD_PERMISSION_DENIED, "the listener belongs to %s",
                 td_owner_describe(owner).text);
}

// Opening

static bool is_stopping(void *flag) {
  return *(const atomic_bool *)flag;
}

static td_code dial(struct opening *self, const td_address *address, td_error *error) {
  int socket;
  TD_TRY(td_dial(address, self->settings.options.keepalive_ms, self->plan->deadline, &self->cancel,
                 &socket, error));
  self->stream->socket = socket;
  return TD_OK;
}

// The address that is dialled is the very one that has been checked.
static td_code dial_one(struct opening *self, const struct addrinfo *found, td_error *error) {
  td_ip ip = td_ip_of(found->ai_addr);
  TD_TRY(check_ip(self, ip, error));
  td_address numeric = self->settings.address;
  getnameinfo(found->ai_addr, found->ai_addrlen, numeric.host, sizeof numeric.host, NULL, 0,
              NI_NUMERICHOST);
  TD_TRY(dial(self, &numeric, error));
  td_tcp_grow_receive_buffer(self->stream->socket, RECEIVE_BUFFER_SIZE);
  return check_owner(self, ip, error);
}

static td_code dial_host(struct opening *self, td_error *error) {
  const td_address *address = &self->settings.address;
  struct addrinfo *found;
  int status =
      getaddrinfo(address->host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
  if (status != 0) return td_fail(error, TD_UNAVAILABLE, "%s", gai_strerror(status));
  td_code code = TD_UNAVAILABLE;
  for (const struct addrinfo *at = found; at && code && self->stream->socket < 0; at = at->ai_next)
    code = dial_one(self, at, error);
  freeaddrinfo(found);
  return code;
}

static td_code load_settings(struct opening *self, td_error *error) {
  const td_outgoing_policy *policy = self->policy;
  td_address address;
  TD_TRY(td_address_parse(self->plan->address, &address, error));
  td_client_options options = {.struct_size = sizeof options,
                               .address = self->plan->address,
                               .token_file = policy->token_file,
                               .tls_ca_file = address.is_tls ? policy->tls_ca : NULL,
                               .tls_cert_file = address.is_tls ? policy->tls_cert : NULL,
                               .tls_key_file = address.is_tls ? policy->tls_key : NULL,
                               .encoding = TD_ENCODING_PLAIN};
  TD_TRY(td_client_settings_init(&self->settings, &options, error));
  TD_TRY(td_client_settings_read_token(&self->settings, error));
  if (!address.is_tls) return TD_OK;
  return td_tls_client_create(&self->settings.options, address.host, &self->stream->tls, error);
}

static td_code connect_stream(struct opening *self, td_error *error) {
  td_uplink_stream *stream = self->stream;
  const td_address *address = &self->settings.address;
  TD_TRY(load_settings(self, error));
  if (address->is_unix && self->plan->is_referral)
    return td_fail(error, TD_PERMISSION_DENIED, "a referral cannot be to a Unix socket");
  TD_TRY(address->is_unix ? dial(self, address, error) : dial_host(self, error));
  stream->stays_here = td_socket_stays_here(stream->socket);
  struct timeval slice = {.tv_usec = TD_SLICE_MICROSECONDS};
  setsockopt(stream->socket, SOL_SOCKET, SO_RCVTIMEO, &slice, sizeof slice);
  if (!stream->tls) return TD_OK;
  return td_tls_client_shake_hands(stream->tls, stream->socket, self->plan->deadline, &self->cancel,
                                   error);
}

static void close_stream(td_uplink_stream *stream) {
  td_tls_client_destroy(stream->tls);
  td_close(stream->socket);
  td_deallocate(NULL, stream, sizeof *stream);
}

static td_code open_stream(td_connector *connector, const td_stream_plan *plan,
                           td_uplink_stream **out_stream, char out_token[TD_MAX_TOKEN_SIZE + 1],
                           td_error *error) {
  td_socket_connector *owner = (td_socket_connector *)connector;
  pthread_mutex_lock(&owner->lock);
  td_outgoing_policy policy = owner->policy;
  pthread_mutex_unlock(&owner->lock);
  struct opening self = {.policy = &policy,
                         .plan = plan,
                         .cancel = {is_stopping, (void *)plan->is_stopping},
                         .stream = td_allocate(NULL, sizeof(td_uplink_stream), error)};
  if (!self.stream) return TD_RESOURCE_EXHAUSTED;
  *self.stream = (td_uplink_stream){.socket = -1};
  td_code code = connect_stream(&self, error);
  if (code == TD_OK && (self.stream->tls || self.stream->stays_here))
    memcpy(out_token, self.settings.token, TD_MAX_TOKEN_SIZE + 1);
  td_client_settings_fini(&self.settings);
  if (code)
    close_stream(self.stream);
  else
    *out_stream = self.stream;
  return code == TD_DEADLINE_EXCEEDED ? TD_UNAVAILABLE : code;
}

// Reading and writing

static td_code read_stream(td_uplink_stream *stream, void *data, size_t capacity, size_t *out_size,
                           td_error *error) {
  return stream->tls ? td_tls_client_receive(stream->tls, data, capacity, true, out_size, error)
                     : td_socket_receive(stream->socket, data, capacity, true, out_size, error);
}

static td_code write_stream(td_uplink_stream *stream, td_span data, size_t *out_size,
                            td_error *error) {
  struct iovec part = {(void *)data.data, data.size};
  TD_TRY(stream->tls ? td_tls_client_send(stream->tls, &part, 1, out_size, error)
                     : td_socket_send(stream->socket, &part, 1, false, out_size, error));
  if (*out_size == 0)
    td_await(stream->socket, POLLOUT, td_steady_now() + TD_SLICE_MICROSECONDS, &(td_cancel){0});
  return TD_OK;
}

// The policy

void td_socket_connector_init(td_socket_connector *connector) {
  connector->connector = (td_connector){open_stream, read_stream, write_stream, close_stream, 0};
  pthread_mutex_init(&connector->lock, NULL);
}

void td_socket_connector_set_policy(td_socket_connector *connector,
                                    const td_outgoing_policy *policy) {
  pthread_mutex_lock(&connector->lock);
  connector->policy = *policy;
  pthread_mutex_unlock(&connector->lock);
  connector->connector.generation++;
}

// A host's name is checked only when it is looked up, since it may not exist yet.
static td_code check_source(const td_outgoing_policy *policy, const char *source, td_error *error) {
  td_uplink_stream stream = {0};
  struct opening self = {
      .policy = policy, .plan = &(td_stream_plan){.address = source}, .stream = &stream};
  td_code code = load_settings(&self, error);
  td_network numeric;
  if (code == TD_OK && td_network_parse(self.settings.address.host, &numeric, NULL) == TD_OK)
    code = check_ip(&self, numeric.ip, error);
  td_tls_client_destroy(stream.tls);
  td_client_settings_fini(&self.settings);
  return code ? td_wrap(error, TD_INVALID_ARGUMENT, "cannot follow %s", source) : TD_OK;
}

static void keep_path(char *out_path, const char *path) {
  snprintf(out_path, PATH_MAX, "%s", path ? path : "");
}

td_code td_outgoing_policy_load(td_outgoing_policy *policy, const td_config *config,
                                td_error *error) {
  for (size_t i = 0; i < config->allow.count; i++)
    TD_TRY(td_network_parse(config->allow.items[i], &policy->allowed[i], error));
  policy->allowed_count = config->allow.count;
  keep_path(policy->token_file, config->follow_token_file);
  keep_path(policy->tls_ca, config->follow_tls_ca);
  keep_path(policy->tls_cert, config->follow_tls_cert);
  keep_path(policy->tls_key, config->follow_tls_key);
  TD_TRY(td_check_secret(policy->token_file, error));
  TD_TRY(td_check_secret(*policy->tls_key ? policy->tls_key : policy->tls_cert, error));
  for (size_t i = 0; i < config->follow.count; i++)
    TD_TRY(check_source(policy, config->follow.items[i], error));
  return TD_OK;
}
