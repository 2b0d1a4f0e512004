// A connection's way in: past the gate, and within the limit on connections.
#include <inttypes.h>

#include "base/pool.h"
#include "daemon/connection/internal.h"

enum { SPARE_LOCAL_PLACES = 16 }; // So that an administrator can look into a full daemon.

static td_code take_place(td_connection *self, td_error *error) {
  td_daemon *daemon = self->group->daemon;
  td_metrics *metrics = &daemon->metrics;
  uint64_t limit =
      metrics->connection_limit + (td_peer_is_local(&self->peer) ? SPARE_LOCAL_PLACES : 0);
  for (uint64_t count = metrics->connections; !self->is_admitted;) {
    if (count >= limit)
      return td_fail(error, TD_UNAVAILABLE,
                     "the daemon has %" PRIu64 " connections, and --max-connections allows no more",
                     count);
    self->is_admitted = atomic_compare_exchange_weak(&metrics->connections, &count, count + 1);
  }
  self->peer.allocator = td_pool_overdraft_allocator(daemon->service.pool);
  td_lobby_leave(&self->group->lobby, &self->guest);
  return TD_OK;
}

// Each gRPC call brings its token again, and it is nearly always the same.
static td_code judge(td_connection *self, td_pass *pass, td_error *error) {
  td_gate *gate = &self->group->daemon->gate;
  const td_pass *last = &self->pass;
  if (td_gate_has_passed(gate, last) && memcmp(last->digest, pass->digest, TD_DIGEST_SIZE) == 0) {
    pass->edition = last->edition;
    pass->rights = last->rights;
    return TD_OK;
  }
  TD_TRY(td_gate_judge(gate, &self->link, pass, error));
  self->pass = *pass;
  return TD_OK;
}

td_code td_connection_admit(td_peer *peer, td_pass *pass, td_error *error) {
  td_connection *self = (td_connection *)peer;
  if (self->is_admitted && td_gate_has_passed(&self->group->daemon->gate, pass)) return TD_OK;
  td_code code = judge(self, pass, error);
  if (code) {
    td_connection_report(self, TD_DROP_UNAUTHENTICATED, error);
    return code;
  }
  code = take_place(self, error);
  if (code == TD_OK || pass->is_for_monitor) return TD_OK;
  td_connection_report(self, TD_DROP_LIMIT, error);
  return code;
}

void td_connection_review(td_connection *connection) {
  td_pass pass = connection->pass;
  if (judge(connection, &pass, NULL) == TD_OK && take_place(connection, NULL) == TD_OK) return;
  if (connection->is_admitted) td_connection_dismiss(connection);
  td_lobby_enter(&connection->group->lobby, &connection->guest);
}

void td_connection_dismiss(td_connection *connection) {
  td_lobby_leave(&connection->group->lobby, &connection->guest);
  if (connection->is_admitted) connection->group->daemon->metrics.connections--;
  connection->is_admitted = false;
}

void td_connection_report(td_connection *connection, td_drop drop, const td_error *cause) {
  td_count(&connection->peer.meter->dropped[drop], 1);
  td_log_rationed(&connection->group->daemon->logger, TD_LOG_WARNING, "%s %s: %s",
                  drop == TD_DROP_STALL ? "dropped" : "refused",
                  td_link_name(&connection->link).text, cause->message);
}
