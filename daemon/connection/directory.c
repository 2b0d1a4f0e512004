#include "daemon/connection/directory.h"

#include <semaphore.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "daemon/connection/internal.h"

enum { PEERS_PER_ERRAND = 256, DEPARTURES_CHECKED = 2 };

// What is kept of a peer that has gone, for as long as the draft that it opened is open.
typedef struct td_departure {
  td_peer_node listing;
  TAILQ_ENTRY(td_departure) link;
  td_peer_record record; // Holds its principal.
  td_peer_notes notes;
} td_departure;

static int compare_ids(const td_peer_node *a, const td_peer_node *b) {
  return (a->id > b->id) - (a->id < b->id);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_peer_tree, td_peer_node, node, compare_ids, __attribute__((unused)) static)

static td_peer_record record_of(td_connection *self) {
  uint64_t now = td_steady_now();
  uint64_t loop_now = uv_now(self->group->loop);
  const char *protocol = self->session ? self->session->ops->protocol : NULL;
  td_peer_record record = {.id = self->listing.id,
                           .description = td_link_name(&self->link),
                           .is_local = td_peer_is_local(&self->peer),
                           .has_uid = self->link.owner.is_known,
                           .has_tls = self->link.tls,
                           .uid = self->link.owner.user,
                           .protocol = protocol ? protocol : "",
                           .connected = now - 1000 * (loop_now - self->connected),
                           .last_moved = now - 1000 * (loop_now - self->last_moved),
                           .bytes_received = self->bytes_received,
                           .bytes_sent = self->bytes_sent,
                           .principal = self->credentials.principal,
                           .notes = &self->peer.notes,
                           .peer = &self->peer,
                           .session = self->session};
  struct ucred process;
  if (record.is_local && getsockopt(self->link.socket, SOL_SOCKET, SO_PEERCRED, &process,
                                    &(socklen_t){sizeof process}) == 0) {
    record.has_uid = true;
    record.uid = process.uid;
    record.pid = (uint32_t)process.pid;
  }
  return record;
}

static bool is_listed(const td_connection *self) {
  return self->is_admitted && self->credentials.principal && self->phase != TD_LINGERING;
}

// Peers that have gone

static td_allocator *allocator_of(const td_connections *group) {
  return td_request_allocator(&group->daemon->service, 0);
}

static bool has_open_draft(const td_connections *group, td_peer_notes *notes) {
  td_draft *draft = td_peer_find_draft(group->daemon->service.store, notes);
  td_draft_release(draft);
  return draft;
}

static void forget(td_connections *group, td_departure *departure) {
  RB_REMOVE(td_peer_tree, &group->peers.peers, &departure->listing);
  TAILQ_REMOVE(&group->peers.departures, departure, link);
  td_principal_release(departure->record.principal);
  td_deallocate(allocator_of(group), departure, sizeof *departure);
}

// Each departure, and each ring of the loop's doorbell, has a few older departures checked. So
// there are never many more of them than open drafts.
static void forget_some(td_connections *group) {
  td_peer_list *peers = &group->peers;
  for (int i = 0; i < DEPARTURES_CHECKED && !TAILQ_EMPTY(&peers->departures); i++) {
    td_departure *oldest = TAILQ_FIRST(&peers->departures);
    TAILQ_REMOVE(&peers->departures, oldest, link);
    TAILQ_INSERT_TAIL(&peers->departures, oldest, link);
    if (!has_open_draft(group, &oldest->notes)) forget(group, oldest);
  }
}

static void remember(td_connection *self) {
  td_connections *group = self->group;
  forget_some(group);
  td_departure *departure = td_allocate(allocator_of(group), sizeof *departure, NULL);
  if (!departure) return;
  const td_peer_notes *notes = &self->peer.notes;
  *departure = (td_departure){.listing.id = self->listing.id,
                              .record = record_of(self),
                              .notes = {notes->draft, notes->last_version}};
  memcpy(departure->notes.own_name, notes->own_name, sizeof notes->own_name);
  memcpy(departure->notes.last_name, notes->last_name, sizeof notes->last_name);
  departure->record.notes = &departure->notes;
  departure->record.peer = NULL;
  departure->record.session = NULL;
  td_principal_retain(departure->record.principal);
  RB_INSERT(td_peer_tree, &group->peers.peers, &departure->listing);
  TAILQ_INSERT_TAIL(&group->peers.departures, departure, link);
}

// On a loop

static td_loop_directory *directory_of(const td_connections *group) {
  return (td_loop_directory *)group->daemon->service.directory;
}

void td_connection_list(td_connection *self) {
  td_peer_list *peers = &self->group->peers;
  uint64_t id = peers->count++ * directory_of(self->group)->loop_count + peers->index + 1;
  self->listing = (td_peer_node){.id = id, .connection = self};
  self->connected = self->last_moved = uv_now(self->group->loop);
  RB_INSERT(td_peer_tree, &peers->peers, &self->listing);
}

void td_connection_unlist(td_connection *self) {
  if (!self->listing.connection) return;
  self->listing.connection = NULL;
  RB_REMOVE(td_peer_tree, &self->group->peers.peers, &self->listing);
  if (self->credentials.principal && has_open_draft(self->group, &self->peer.notes)) remember(self);
}

static void set_loop(td_connections *group, td_connections *value) {
  td_loop_directory *directory = directory_of(group);
  pthread_mutex_lock(&directory->lock);
  directory->loops[group->peers.index] = value;
  pthread_mutex_unlock(&directory->lock);
}

void td_peer_list_init(td_connections *group, size_t index) {
  group->peers.index = index;
  TAILQ_INIT(&group->peers.departures);
  STAILQ_INIT(&group->peers.errands);
}

void td_connections_join_directory(td_connections *connections) {
  connections->peers.thread = pthread_self();
  set_loop(connections, connections);
}

void td_connections_run_errands(td_connections *connections) {
  forget_some(connections);
  td_tasks due = STAILQ_HEAD_INITIALIZER(due);
  pthread_mutex_lock(&connections->lock);
  STAILQ_CONCAT(&due, &connections->peers.errands);
  pthread_mutex_unlock(&connections->lock);
  for (td_task *task; (task = STAILQ_FIRST(&due));) {
    STAILQ_REMOVE_HEAD(&due, link);
    task->run(task->subject);
  }
}

void td_peer_list_close(td_connections *group) {
  set_loop(group, NULL);
  td_connections_run_errands(group);
  while (!TAILQ_EMPTY(&group->peers.departures))
    forget(group, TAILQ_FIRST(&group->peers.departures));
}

// Errands

struct errand {
  void (*run)(struct errand *errand);
  uint64_t id; // The peer to drop, or the one to go on after. It is set to 0 if there is none.
  td_peer_visitor *visit;
  void *context;
  td_connections *group;
  sem_t is_done;
};

static bool show(const struct errand *errand, td_peer_node *peer) {
  if (!peer->connection) return errand->visit(errand->context, &((td_departure *)peer)->record);
  td_peer_record record = record_of(peer->connection);
  return errand->visit(errand->context, &record);
}

static void visit_peers(struct errand *errand) {
  td_peer_node *peer = RB_NFIND(td_peer_tree, &errand->group->peers.peers,
                                &(td_peer_node){.id = td_add(errand->id, 1)});
  for (size_t count = 1; peer; peer = RB_NEXT(td_peer_tree, , peer), count++) {
    bool goes_on = (peer->connection && !is_listed(peer->connection)) || show(errand, peer);
    if (!goes_on || count == PEERS_PER_ERRAND) break;
  }
  errand->id = peer ? peer->id : 0;
}

static void drop_peer(struct errand *errand) {
  td_peer_node *peer =
      RB_FIND(td_peer_tree, &errand->group->peers.peers, &(td_peer_node){.id = errand->id});
  td_connection *connection = peer ? peer->connection : NULL;
  if (!peer || !(connection ? is_listed(connection)
                            : has_open_draft(errand->group, &((td_departure *)peer)->notes)))
    errand->id = 0;
  else if (show(errand, peer) && connection)
    td_connection_drop(connection, TD_DROP_REQUEST,
                       &(td_error){"another client asked the daemon to drop this one"});
}

static void run_errand(void *errand) {
  struct errand *self = errand;
  self->run(self);
  sem_post(&self->is_done);
}

// On a worker

// Returns the errand's id afterwards. A loop that has stopped has no peers.
static uint64_t send_errand(td_loop_directory *self, size_t index, struct errand errand) {
  td_task task = {.run = run_errand, .subject = &errand};
  sem_init(&errand.is_done, false, 0);
  pthread_mutex_lock(&self->lock);
  td_connections *group = errand.group = self->loops[index];
  // A job runs on its own loop if no thread can be started for it.
  bool is_here = group && pthread_equal(group->peers.thread, pthread_self());
  if (group && !is_here) {
    pthread_mutex_lock(&group->lock);
    STAILQ_INSERT_TAIL(&group->peers.errands, &task, link);
    if (group->doorbell) uv_async_send(group->doorbell);
    pthread_mutex_unlock(&group->lock);
  }
  pthread_mutex_unlock(&self->lock);
  if (is_here) run_errand(&errand);
  while (group && sem_wait(&errand.is_done) != 0) {
  }
  sem_destroy(&errand.is_done);
  return group ? errand.id : 0;
}

static size_t loop_of(const td_loop_directory *self, uint64_t id) {
  return id ? (id - 1) % self->loop_count : 0;
}

// The peers come loop by loop.
static uint64_t visit(td_directory *directory, uint64_t after, td_peer_visitor *visitor,
                      void *context) {
  td_loop_directory *self = (td_loop_directory *)directory;
  uint64_t next = 0;
  for (size_t index = loop_of(self, after); !next && index < self->loop_count; index++, after = 0)
    next =
        send_errand(self, index, (struct errand){visit_peers, after, visitor, .context = context});
  return next;
}

static bool drop(td_directory *directory, uint64_t id, td_peer_visitor *visitor, void *context) {
  td_loop_directory *self = (td_loop_directory *)directory;
  return send_errand(self, loop_of(self, id),
                     (struct errand){drop_peer, id, visitor, .context = context});
}

td_directory *td_loop_directory_init(td_loop_directory *directory, size_t loop_count) {
  *directory = (td_loop_directory){{visit, drop}, loop_count, .lock = PTHREAD_MUTEX_INITIALIZER};
  return &directory->directory;
}
