// Operations on all of one loop's connections together.
#include "base/file.h"
#include "base/numbers.h"
#include "daemon/connection/internal.h"

enum {
  GRACE_SIZE = 8 << 20,  // This is more than a socket can have held when a drain began.
  LOBBY_CAPACITY = 2048, // The lobbies of all the loops share this capacity.
};

static void expel(void *connection, const td_error *cause) {
  td_connection_drop(connection, TD_DROP_HANDSHAKE, cause);
}

void td_connections_init(td_connections *connections, td_daemon *daemon, size_t index,
                         uv_async_t *doorbell) {
  connections->daemon = daemon;
  connections->meter = &daemon->metrics.meters[index];
  connections->loop = doorbell->loop;
  connections->doorbell = doorbell;
  connections->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  const td_config *config = &daemon->config;
  uint64_t capacity = td_min(LOBBY_CAPACITY, td_file_limit() / 8);
  td_lobby_init(&connections->lobby, doorbell->loop, td_max(capacity / config->threads, 1),
                config->handshake_timeout, expel);
  td_loans_init(&connections->loans, daemon, doorbell->loop);
  td_jobs_init(connections);
  td_peer_list_init(connections, index);
}

void td_connection_wake(void *connection) {
  td_connection *self = connection;
  td_connections *group = self->group;
  pthread_mutex_lock(&group->lock);
  if (!self->is_woken) LIST_INSERT_HEAD(&group->woken, self, woken_link);
  self->is_woken = true;
  if (group->doorbell) uv_async_send(group->doorbell);
  pthread_mutex_unlock(&group->lock);
}

static td_connection *take_first(td_connections *group, struct td_woken *list) {
  pthread_mutex_lock(&group->lock);
  td_connection *first = LIST_FIRST(list);
  if (first) {
    LIST_REMOVE(first, woken_link);
    first->is_woken = false;
  }
  pthread_mutex_unlock(&group->lock);
  return first;
}

// A connection that is woken again meanwhile waits for the loop's next turn.
void td_connections_wake(td_connections *connections) {
  struct td_woken due = LIST_HEAD_INITIALIZER(due);
  pthread_mutex_lock(&connections->lock);
  for (td_connection *self; (self = LIST_FIRST(&connections->woken));) {
    LIST_REMOVE(self, woken_link);
    LIST_INSERT_HEAD(&due, self, woken_link);
  }
  pthread_mutex_unlock(&connections->lock);
  for (td_connection *self; (self = take_first(connections, &due));)
    td_connection_on_woken(self);
}

void td_connections_review(td_connections *connections) {
  uint64_t generation = connections->daemon->gate.generation;
  if (connections->generation == generation) return;
  connections->generation = generation;
  for (td_connection *self = LIST_FIRST(&connections->open); self;
       self = LIST_NEXT(self, open_link)) {
    if (self->is_admitted && self->phase == TD_TALKING) td_connection_review(self);
  }
}

void td_connections_drain(td_connections *connections) {
  connections->is_draining = true;
  for (td_connection *self = LIST_FIRST(&connections->open), *next; self; self = next) {
    next = LIST_NEXT(self, open_link);
    self->grace = GRACE_SIZE;
    // Stepping an earlier connection may have expelled this connection from the lobby.
    if (self->is_closing) continue;
    if (self->phase == TD_HANDSHAKING ||
        (self->phase == TD_SILENT && !td_link_has_input(&self->link)))
      td_connection_close(self);
    else if (self->phase == TD_LINGERING)
      td_connection_close_once_heard(self);
    else
      td_connection_step(self, 0);
  }
}

void td_connections_close(td_connections *connections) {
  pthread_mutex_lock(&connections->lock);
  connections->doorbell = NULL;
  pthread_mutex_unlock(&connections->lock);
  while (!LIST_EMPTY(&connections->open))
    td_connection_close(LIST_FIRST(&connections->open));
  td_peer_list_close(connections);
  td_lobby_close(&connections->lobby);
  td_loans_close(&connections->loans);
  td_jobs_close(connections);
}
