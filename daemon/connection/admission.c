// Admits a connection if it passes the gate and fits within the limit on connections.
#include "daemon/connection/admission.h"

#include <inttypes.h>

#include "base/memory/pool.h"
#include "daemon/connection/internal.h"

// Local peers may exceed the limit by this many, so that an administrator can inspect a full
// daemon.
enum { SPARE_LOCAL_PLACES = 16 };

static td_code take_place(td_connection *self, td_error *error) {
  td_daemon *daemon = self->group->daemon;
  td_metrics *metrics = &daemon->metrics;
  bool is_new = !self->is_admitted;
  uint64_t limit =
      metrics->connection_limit + (td_peer_is_local(&self->peer) ? SPARE_LOCAL_PLACES : 0);
  for (uint64_t count = metrics->connections; !self->is_admitted;) {
    if (count >= limit)
      return td_fail(error, TD_UNAVAILABLE,
                     "the daemon has %" PRIu64 " connections, and --max-connections allows no more",
                     count);
    self->is_admitted = atomic_compare_exchange_weak(&metrics->connections, &count, count + 1);
  }
  // The kernel's buffers are memory too, and each peer that stops reading fills its socket's
  // buffer.
  if (is_new) td_link_limit_unsent(&self->link, td_loans_buffer_share(daemon));
  self->peer.allocator = td_pool_overdraft_allocator(daemon->service.pool);
  td_lobby_leave(&self->group->lobby, &self->guest);
  return TD_OK;
}

static void copy_verdict(td_credentials *to, const td_credentials *from) {
  td_credentials_fini(to);
  to->generation = from->generation;
  to->principal = td_principal_retain(from->principal);
}

// Each gRPC call brings its token again. That token is nearly always the connection's last one,
// whose principal is known.
static td_code authenticate(td_connection *self, td_credentials *credentials, td_error *error) {
  td_gate *gate = &self->group->daemon->gate;
  td_credentials *last = &self->credentials;
  if (td_gate_is_current(gate, last) &&
      memcmp(last->digest, credentials->digest, TD_DIGEST_SIZE) == 0) {
    copy_verdict(credentials, last);
    return TD_OK;
  }
  TD_TRY(td_gate_authenticate(gate, &self->link, credentials, error));
  last->has_token = credentials->has_token;
  memcpy(last->digest, credentials->digest, TD_DIGEST_SIZE);
  copy_verdict(last, credentials);
  return TD_OK;
}

TD_NOINLINE static td_code admit_anew(td_connection *self, td_credentials *credentials,
                                      td_error *error) {
  td_code code = authenticate(self, credentials, error);
  if (code) {
    if (!credentials->is_optional) td_connection_report(self, TD_DROP_UNAUTHENTICATED, error);
    return code;
  }
  code = take_place(self, error);
  if (code == TD_OK || credentials->is_for_monitor) return TD_OK;
  td_connection_report(self, TD_DROP_LIMIT, error);
  return code;
}

td_code td_connection_admit(td_peer *peer, td_credentials *credentials, td_error *error) {
  td_connection *self = (td_connection *)peer;
  bool is_known = self->is_admitted && td_gate_is_current(&self->group->daemon->gate, credentials);
  return is_known ? TD_OK : admit_anew(self, credentials, error);
}

void td_connection_review(td_connection *connection) {
  td_credentials credentials = connection->credentials;
  credentials.principal = NULL;
  td_code code = authenticate(connection, &credentials, NULL);
  td_credentials_fini(&credentials);
  if (code == TD_OK && take_place(connection, NULL) == TD_OK) return;
  if (connection->is_admitted) td_connection_dismiss(connection);
  td_lobby_enter(&connection->group->lobby, &connection->guest);
}

void td_connection_dismiss(td_connection *connection) {
  td_lobby_leave(&connection->group->lobby, &connection->guest);
  if (connection->is_admitted) connection->group->daemon->metrics.connections--;
  connection->is_admitted = false;
  td_credentials_fini(&connection->credentials);
}

td_phrase td_connection_name(const td_peer *peer) {
  return td_link_name(&((const td_connection *)peer)->link);
}

void td_connection_report(td_connection *connection, td_drop drop, const td_error *cause) {
  td_count(&connection->peer.meter->dropped[drop], 1);
  td_logger *logger = &connection->group->daemon->logger;
  td_phrase peer = td_link_name(&connection->link);
  if (drop == TD_DROP_UNAUTHENTICATED)
    td_log_refusal(logger, "", "refused %s: %s", peer.text, cause->message);
  else
    td_log_rationed(logger, TD_LOG_WARNING, "%s %s: %s",
                    drop == TD_DROP_STALL || drop == TD_DROP_REQUEST ? "dropped" : "refused",
                    peer.text, cause->message);
}
