// libuv tells us when the socket is ready, and we make the system calls. Its streams cannot read
// into two places at once, and would queue writes without bound.
#include <poll.h>

#include "base/allocator.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "daemon/connection_internal.h"

enum {
  TURN_SIZE = 1 << 20, // What one connection may read, and write, before the others have a turn.
  LONE_TURN_SIZE = 4 << 20, // With no others, fewer system calls are worth more.
  // After a large tensor there is likely another, and what we read ahead of its head gets copied.
  READ_AHEAD_SIZE = 4 << 10,
  GRACE_SIZE = 8 << 20,  // More than can have been waiting in a socket when a drain began.
  LOBBY_CAPACITY = 2048, // Of all the loops together.
  LAST_WORDS_MILLISECONDS = 5,
  LULL_MILLISECONDS = 2,
};

static void on_ready(uv_poll_t *poll, int status, int events);
static void settle(td_connection *self);

static void trace(const td_connection *self, const char *event) {
  td_logger *logger = &self->group->daemon->logger;
  if (td_is_logged(logger, TD_LOG_DEBUG))
    td_log_rationed(logger, TD_LOG_DEBUG, "%s %s", td_link_name(&self->link).text, event);
}

// Closing

static void release(td_connection *self) {
  if (--self->references > 0) return;
  td_session_destroy(self->session);
  pthread_mutex_lock(&self->group->lock);
  if (self->is_woken) LIST_REMOVE(self, woken_link);
  pthread_mutex_unlock(&self->group->lock);
  td_link_fini(&self->link);
  td_deallocate(NULL, self, sizeof *self);
}

static void on_handle_closed(uv_handle_t *handle) {
  release(handle->data);
}

// Its memory is freed at once, since hundreds of connections may close in one turn of the loop.
static void end_session(td_connection *self) {
  if (self->is_working || !self->session) return;
  if (self->jobs > 0) { // It lets go of all that the jobs do not have.
    td_session_end_input(self->session);
    return;
  }
  td_session_destroy(self->session);
  self->session = NULL;
}

static void close_connection(td_connection *self) {
  if (self->is_closing) return;
  self->is_closing = true;
  trace(self, "is gone");
  end_session(self);
  td_connection_dismiss(self);
  LIST_REMOVE(self, open_link);
  td_connections *group = self->group;
  if (group->is_draining && LIST_EMPTY(&group->open) && group->doorbell)
    uv_async_send(group->doorbell);
  uv_close((uv_handle_t *)&self->poll, on_handle_closed);
  uv_close((uv_handle_t *)&self->timer, on_handle_closed);
}

static void watch(td_connection *self, int events) {
  if (events == self->events || self->is_closing) return;
  self->events = events;
  if (uv_poll_start(&self->poll, events, on_ready) != 0) close_connection(self);
}

// Reading and writing

static bool wants(const td_connection *self, unsigned what) {
  return !self->is_closing && self->session && (td_session_wants(self->session) & what);
}

static size_t turn_size(const td_connection *self) {
  bool is_alone = LIST_FIRST(&self->group->open) == self && !LIST_NEXT(self, open_link);
  return is_alone ? LONE_TURN_SIZE : TURN_SIZE;
}

// Returns how much the link moved, and closes the connection if it failed for good.
static size_t moved(td_connection *self, ssize_t result, td_counter *counter) {
  if (result == TD_LINK_BROKEN) close_connection(self);
  if (result <= 0) return 0;
  td_count(counter, (size_t)result);
  self->stall_time = 0;
  return (size_t)result;
}

static size_t read_into(td_connection *self, struct iovec parts[2]) {
  ssize_t result = td_link_read(&self->link, parts);
  if (result == 0 && self->session) td_session_end_input(self->session);
  if (result == 0 && !self->session) close_connection(self);
  size_t size = moved(self, result, &self->peer.meter->bytes_received);
  self->grace -= td_min(self->grace, size);
  self->is_flowing |= size > 0;
  return size;
}

static size_t read_shared(td_connection *self) {
  return read_into(self, (struct iovec[]){{0}, {self->group->input, sizeof self->group->input}});
}

// This and write_once return what they moved, or 0 if it is no use trying again at once.
static size_t read_once(td_connection *self) {
  struct iovec parts[2] = {{0}, {self->group->input, sizeof self->group->input}};
  parts[0].iov_base = td_session_window(self->session, &parts[0].iov_len);
  parts[0].iov_len = td_min(parts[0].iov_len, turn_size(self));
  bool is_large = parts[0].iov_len > sizeof self->group->input / 4;
  if (is_large || self->was_large) parts[1].iov_len = READ_AHEAD_SIZE;
  if (is_large || parts[0].iov_len == 0) self->was_large = is_large;
  size_t size = read_into(self, parts);
  size_t direct = td_min(size, parts[0].iov_len);
  if (direct > 0) td_session_receive(self->session, parts[0].iov_base, direct);
  td_pool_begin_burst(self->group->daemon->service.pool);
  if (size > direct) td_session_receive(self->session, parts[1].iov_base, size - direct);
  td_pool_end_burst();
  return size == parts[0].iov_len + parts[1].iov_len ? size : 0;
}

static size_t write_once(td_connection *self) {
  td_span spans[TD_OUTBOX_SPANS];
  td_session_output(self->session, spans);
  struct iovec parts[] = {{(void *)spans[0].data, spans[0].size},
                          {(void *)spans[1].data, td_min(spans[1].size, turn_size(self))}};
  size_t size = moved(self, td_link_write(&self->link, parts), &self->peer.meter->bytes_sent);
  if (size > 0) td_session_wrote(self->session, size);
  return size == parts[0].iov_len + parts[1].iov_len ? size : 0;
}

static void take_turn(td_connection *self, unsigned want, size_t (*move_once)(td_connection *)) {
  for (size_t total = 0, size = 1; size > 0 && total < turn_size(self) && wants(self, want);
       total += size)
    size = move_once(self);
}

// Time

static void drop(td_connection *self, td_drop reason, const td_error *cause) {
  if (self->phase != TD_LINGERING) td_connection_report(self, reason, cause);
  if (self->session && !self->is_working) {
    td_session_give_up(self->session, cause);
    take_turn(self, TD_WANTS_OUTPUT, write_once);
  }
  close_connection(self);
}

static void expel(void *connection, const td_error *cause) {
  drop(connection, TD_DROP_HANDSHAKE, cause);
}

static void on_stalled(uv_timer_t *timer) {
  td_connection *self = timer->data;
  // A slow reader can go a long time without making the socket writable.
  bool is_writing = wants(self, TD_WANTS_OUTPUT);
  if (is_writing && td_link_unsent(&self->link) < self->unsent) {
    self->stall_time = 0;
    settle(self);
    return;
  }
  td_error cause;
  td_error_set(&cause,
               is_writing ? "the reply stalled: no more of it was read for %g s"
                          : "the request stalled: no more of it came for %g s",
               (double)self->group->daemon->config.stall_timeout / 1000);
  drop(self, TD_DROP_STALL, &cause);
}

static void resume(td_connection *self) {
  td_session_resume(self->session);
  settle(self);
}

// If it is we who were slow, the sign of life that a callee owes may be waiting in the socket.
static void on_deadline(uv_timer_t *timer) {
  td_connection *self = timer->data;
  if (self->is_outgoing) take_turn(self, TD_WANTS_INPUT, read_once);
  if (!self->is_closing) resume(self);
}

static void on_lull(uv_timer_t *timer) {
  td_connection *self = timer->data;
  self->is_flowing = false;
  resume(self);
}

// To wake us for each small frame of a large message costs its sender an eighth of its time. So
// while one flows we wait for more at once, but only briefly: other calls' frames may be among
// them.
static bool gather(td_connection *self, unsigned next) {
  bool gathers = next & TD_WANTS_BULK && self->is_flowing && !self->group->is_draining;
  td_link_set_threshold(&self->link, gathers ? TD_BULK_SIZE : 0);
  if (gathers) uv_timer_start(&self->timer, on_lull, LULL_MILLISECONDS, 0);
  return gathers;
}

static void set_timer(td_connection *self, unsigned next) {
  if (!(next & TD_WANTS_PROGRESS)) {
    self->stall_time = 0;
  } else if (self->stall_time == 0) {
    if (next & TD_WANTS_OUTPUT) self->unsent = td_link_unsent(&self->link);
    self->stall_time =
        td_add(td_steady_now(), td_multiply(self->group->daemon->config.stall_timeout, 1000));
  }
  uint64_t deadline = td_session_deadline(self->session);
  bool stalls_first = self->stall_time && self->stall_time <= deadline;
  uint64_t due = stalls_first ? self->stall_time : deadline;
  if (due == UINT64_MAX)
    uv_timer_stop(&self->timer);
  else
    uv_timer_start(&self->timer, stalls_first ? on_stalled : on_deadline,
                   (due - td_min(due, td_steady_now())) / 1000 + 1, 0);
}

// An idle peer would not hang up, so a drain waits only until our last words have reached its host.
static void close_once_heard(uv_timer_t *timer) {
  td_connection *self = timer->data;
  if (td_peer_is_local(&self->peer) || td_link_unsent(&self->link) == 0)
    close_connection(self);
  else
    uv_timer_start(timer, close_once_heard, LAST_WORDS_MILLISECONDS, 0);
}

// Closing a socket with unread input resets it, and the peer might lose our last reply. So we read
// on, into nothing, until it hangs up or the stall timer fires.
static void linger(td_connection *self) {
  self->phase = TD_LINGERING;
  end_session(self);
  td_link_set_threshold(&self->link, 0);
  td_link_end_output(&self->link);
  uv_timer_start(&self->timer, on_stalled, self->group->daemon->config.stall_timeout, 0);
  watch(self, UV_READABLE);
  if (self->group->is_draining) close_once_heard(&self->timer);
}

// Other threads

static void do_work(uv_work_t *work) {
  td_session_work(((td_connection *)work->data)->session);
}

static void on_work_done(uv_work_t *work, int status) {
  (void)status;
  td_connection *self = work->data;
  self->is_working = false;
  if (!self->is_closing) resume(self);
  release(self);
}

// Until the work is done the session belongs to the worker, so no callback may fire.
static void start_work(td_connection *self) {
  uv_timer_stop(&self->timer);
  self->stall_time = 0;
  watch(self, 0);
  self->is_working = true;
  self->references++;
  uv_queue_work(self->group->loop, &self->work, do_work, on_work_done);
}

struct job {
  uv_work_t work;
  td_job *job;
  td_connection *connection;
};

static void do_job(uv_work_t *work) {
  td_job *job = ((struct job *)work)->job;
  job->run(job->subject);
}

static void on_job_done(uv_work_t *work, int status) {
  (void)status;
  td_job *job = ((struct job *)work)->job;
  td_connection *self = ((struct job *)work)->connection;
  td_deallocate(NULL, work, sizeof(struct job));
  job->done(job->subject);
  self->jobs--;
  if (!self->is_closing) resume(self);
  release(self);
}

static td_code start_job(td_peer *peer, td_job *job, td_error *error) {
  td_connection *self = (td_connection *)peer;
  struct job *started = td_allocate(NULL, sizeof *started, error);
  if (!started) return TD_RESOURCE_EXHAUSTED;
  *started = (struct job){.job = job, .connection = self};
  self->jobs++;
  self->references++;
  uv_queue_work(self->group->loop, &started->work, do_job, on_job_done);
  return TD_OK;
}

static void wake(void *connection) {
  td_connection *self = connection;
  td_connections *group = self->group;
  pthread_mutex_lock(&group->lock);
  if (!self->is_woken) LIST_INSERT_HEAD(&group->woken, self, woken_link);
  self->is_woken = true;
  if (group->doorbell) uv_async_send(group->doorbell);
  pthread_mutex_unlock(&group->lock);
}

static bool is_gone(td_peer *peer) {
  td_connection *self = (td_connection *)peer;
  return self->is_closing || td_link_has_hung_up(&self->link);
}

// The steps of a connection's life

// Requests that had reached us when the drain began count as in flight.
static void drain_when_read(td_connection *self) {
  if (self->is_drained || self->is_closing) return;
  td_link_set_threshold(&self->link, 0);
  if (self->grace > 0 && !wants(self, TD_WANTS_WAKING) && td_link_has_input(&self->link)) return;
  self->is_drained = true;
  td_session_drain(self->session);
}

// Writes what it can, and arranges for whatever the session wants next.
static void settle(td_connection *self) {
  if (self->group->is_draining) drain_when_read(self);
  take_turn(self, TD_WANTS_OUTPUT, write_once);
  if (self->is_closing) return;
  unsigned next = td_session_wants(self->session);
  if (next & TD_WANTS_CLOSE ? self->is_outgoing : self->is_drained && !self->is_admitted) {
    close_connection(self);
  } else if (next & TD_WANTS_WORK) {
    start_work(self);
  } else if (next & TD_WANTS_CLOSE) {
    linger(self);
  } else if (next & TD_WANTS_RELIEF && td_pool_is_short(self->group->daemon->service.pool)) {
    drop(self, TD_DROP_STALL, &(td_error){"its replies were unread, and memory was short"});
  } else {
    if (!gather(self, next)) set_timer(self, next);
    watch(self, (next & TD_WANTS_WAKING ? UV_DISCONNECT : 0) |
                    (next & TD_WANTS_INPUT ? UV_READABLE : 0) |
                    (next & TD_WANTS_OUTPUT ? UV_WRITABLE : 0));
    if (next & TD_WANTS_INPUT && self->link.has_input_pending) wake(self);
  }
}

static void start_session(td_connection *self, size_t size) {
  td_span first = {self->group->input, size};
  td_error cause;
  if (td_session_create(&self->group->daemon->service, &self->peer, first, &self->session,
                        &cause)) {
    drop(self, TD_DROP_LIMIT, &cause);
    return;
  }
  td_session_receive(self->session, first.data, first.size);
  settle(self);
}

static void talk(td_connection *self, int events) {
  if (self->session) {
    if (events & UV_DISCONNECT && wants(self, TD_WANTS_WAKING)) td_session_end_input(self->session);
    if (events & UV_READABLE) take_turn(self, TD_WANTS_INPUT, read_once);
    settle(self);
    return;
  }
  size_t size = read_shared(self);
  if (size > 0 || (self->group->is_draining && !self->is_closing)) start_session(self, size);
}

static void shake_hands(td_connection *self) {
  td_error cause;
  int events;
  if (td_link_handshake(&self->link, &events, &cause) != TD_OK) {
    td_connection_report(self, TD_DROP_HANDSHAKE, &cause);
    linger(self);
    return;
  }
  watch(self, events & POLLOUT ? UV_WRITABLE : UV_READABLE);
  if (events || self->is_closing) return;
  self->phase = TD_TALKING;
  td_connection_review(self);
  talk(self, UV_READABLE);
}

static void hear_first_byte(td_connection *self) {
  int first = td_link_peek(&self->link);
  if (first == TD_LINK_BROKEN) close_connection(self);
  if (first < 0) return;
  if (first == TD_TLS_HANDSHAKE &&
      td_link_start_tls(&self->link, td_gate_new_tls(&self->group->daemon->gate))) {
    self->phase = TD_HANDSHAKING;
    td_lobby_enter(&self->group->lobby, &self->guest);
    shake_hands(self);
  } else {
    self->phase = TD_TALKING;
    talk(self, UV_READABLE);
  }
}

static void step(td_connection *self, int events) {
  switch (self->phase) {
  case TD_SILENT:
    hear_first_byte(self);
    break;
  case TD_HANDSHAKING:
    shake_hands(self);
    break;
  case TD_TALKING:
    talk(self, events);
    break;
  case TD_LINGERING:
    read_shared(self);
    break;
  }
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  if (status < 0)
    close_connection(poll->data);
  else
    step(poll->data, events);
}

static td_connection *create(td_connections *connections, td_link link) {
  static const td_peer_ops ops = {wake, is_gone, td_make_pass, td_connection_admit, start_job};
  td_connection *self = td_allocate(NULL, sizeof *self, NULL);
  if (!self) return NULL;
  *self = (td_connection){.peer = {&ops, link.ip, connections->meter, NULL},
                          .group = connections,
                          .link = link,
                          .guest.owner = self,
                          .references = 1};
  if (uv_poll_init(connections->loop, &self->poll, link.socket) != 0) {
    td_deallocate(NULL, self, sizeof *self);
    return NULL;
  }
  uv_timer_init(connections->loop, &self->timer);
  self->references++;
  self->poll.data = self->timer.data = self->work.data = self;
  LIST_INSERT_HEAD(&connections->open, self, open_link);
  return self;
}

void td_connection_open(td_connections *connections, td_link link) {
  td_count(&connections->meter->accepted, 1);
  td_connection *self = create(connections, link);
  if (!self) {
    td_link_fini(&link);
    return;
  }
  trace(self, "has connected");
  if (!link.needs_tls && !td_gate_offers_tls(&connections->daemon->gate)) self->phase = TD_TALKING;
  td_connection_review(self);
  watch(self, UV_READABLE);
}

td_peer *td_connection_adopt(td_connections *connections, td_link link, td_session *session) {
  td_connection *self = create(connections, link);
  if (!self) return NULL;
  trace(self, "has been called");
  self->is_outgoing = true;
  self->phase = TD_TALKING;
  self->session = session;
  return &self->peer;
}

void td_connection_resume(td_peer *peer) {
  td_connection *self = (td_connection *)peer;
  if (!self->is_closing) resume(self);
}

// All of a loop's connections

void td_connections_init(td_connections *connections, td_daemon *daemon, td_meter *meter,
                         uv_async_t *doorbell) {
  connections->daemon = daemon;
  connections->meter = meter;
  connections->loop = doorbell->loop;
  connections->doorbell = doorbell;
  connections->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  const td_config *config = &daemon->config;
  uint64_t capacity = td_min(LOBBY_CAPACITY, td_file_limit() / 8);
  td_lobby_init(&connections->lobby, doorbell->loop, td_max(capacity / config->threads, 1),
                config->handshake_timeout, expel);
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

// One that is woken again meanwhile waits for the loop's next turn.
void td_connections_wake(td_connections *connections) {
  struct td_woken due = LIST_HEAD_INITIALIZER(due);
  pthread_mutex_lock(&connections->lock);
  for (td_connection *self; (self = LIST_FIRST(&connections->woken));) {
    LIST_REMOVE(self, woken_link);
    LIST_INSERT_HEAD(&due, self, woken_link);
  }
  pthread_mutex_unlock(&connections->lock);
  for (td_connection *self; (self = take_first(connections, &due));) {
    if (self->is_working || self->is_closing || !self->session) continue;
    td_session_resume(self->session);
    talk(self, self->link.has_input_pending ? UV_READABLE : 0);
  }
}

void td_connections_review(td_connections *connections) {
  uint64_t edition = connections->daemon->gate.edition;
  if (connections->edition == edition) return;
  connections->edition = edition;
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
    if (self->is_closing) continue; // An earlier one has pushed it out of the lobby.
    if (self->phase == TD_HANDSHAKING ||
        (self->phase == TD_SILENT && !td_link_has_input(&self->link)))
      close_connection(self);
    else if (self->phase == TD_LINGERING)
      close_once_heard(&self->timer);
    else if (!self->is_working)
      step(self, 0);
  }
}

void td_connections_close(td_connections *connections) {
  pthread_mutex_lock(&connections->lock);
  connections->doorbell = NULL;
  pthread_mutex_unlock(&connections->lock);
  while (!LIST_EMPTY(&connections->open))
    close_connection(LIST_FIRST(&connections->open));
  td_lobby_close(&connections->lobby);
}
