// A connection's way in: past the gate, and within the limit on connections.
#include <inttypes.h>

#include "daemon/connection_internal.h"

static td_code take_place(td_connection *self, td_error *error) {
  td_metrics *metrics = &self->group->daemon->metrics;
  for (uint64_t count = metrics->connections; !self->is_admitted;) {
    if (count >= metrics->connection_limit)
      return td_fail(error, TD_RESOURCE_EXHAUSTED,
                     "the daemon has %" PRIu64 " connections, and --max-connections allows no more",
                     count);
    self->is_admitted = atomic_compare_exchange_weak(&metrics->connections, &count, count + 1);
  }
  return TD_OK;
}

static td_code let_in(td_connection *self, td_pass *pass, td_error *error) {
  TD_TRY(td_gate_judge(&self->group->daemon->gate, &self->link, pass, error));
  TD_TRY(take_place(self, error));
  td_lobby_leave(&self->group->lobby, &self->guest);
  return TD_OK;
}

td_code td_connection_admit(td_peer *peer, td_pass *pass, td_error *error) {
  td_connection *self = (td_connection *)peer;
  if (self->is_admitted && td_gate_has_passed(&self->group->daemon->gate, pass)) return TD_OK;
  td_code code = let_in(self, pass, error);
  if (code)
    td_connection_report(self, code == TD_UNAUTHENTICATED ? TD_DROP_UNAUTHENTICATED : TD_DROP_LIMIT,
                         error);
  return code;
}

void td_connection_welcome(td_connection *connection) {
  if (let_in(connection, &(td_pass){0}, NULL) != TD_OK)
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
