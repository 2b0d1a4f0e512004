// A connection's phases, from its first byte to its closing. libuv reports when the socket is
// ready.
#include <poll.h>

#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "daemon/connection/internal.h"

static void on_ready(uv_poll_t *poll, int status, int events);

static void trace(const td_connection *self, const char *event) {
  td_logger *logger = &self->group->daemon->logger;
  if (td_is_logged(logger, TD_LOG_DEBUG))
    td_log_rationed(logger, TD_LOG_DEBUG, "%s %s", td_link_name(&self->link).text, event);
}

// Closing

void td_connection_release(td_connection *self) {
  if (--self->references > 0) return;
  td_session_destroy(self->session);
  pthread_mutex_lock(&self->group->lock);
  if (self->is_woken) LIST_REMOVE(self, woken_link);
  pthread_mutex_unlock(&self->group->lock);
  td_loans_take_socket(&self->group->loans, self->loan, &self->link);
  td_link_fini(&self->link);
  td_deallocate(NULL, self, sizeof *self);
}

static void on_handle_closed(uv_handle_t *handle) {
  td_connection_release(handle->data);
}

// The session's memory is freed at once, since hundreds of connections may close in one turn of the
// loop.
void td_connection_end_session(td_connection *self) {
  if (!self->session) return;
  if (self->jobs > 0) { // The session releases everything that its jobs are not using.
    td_session_end_input(self->session);
    return;
  }
  td_session_destroy(self->session);
  self->session = NULL;
}

void td_connection_close(td_connection *self) {
  if (self->is_closing) return;
  self->is_closing = true;
  trace(self, "is gone");
  td_connection_unlist(self);
  td_connection_end_session(self);
  td_connection_dismiss(self);
  LIST_REMOVE(self, open_link);
  td_connections *group = self->group;
  if (group->is_draining && LIST_EMPTY(&group->open) && group->doorbell)
    uv_async_send(group->doorbell);
  uv_close((uv_handle_t *)&self->poll, on_handle_closed);
  uv_close((uv_handle_t *)&self->timer, on_handle_closed);
}

void td_connection_watch(td_connection *self, int events) {
  if (events == self->events || self->is_closing) return;
  self->events = events;
  if (uv_poll_start(&self->poll, events, on_ready) != 0) td_connection_close(self);
}

void td_connection_drop(td_connection *self, td_drop reason, const td_error *cause) {
  if (self->phase != TD_LINGERING) td_connection_report(self, reason, cause);
  if (self->session) {
    td_session_give_up(self->session, cause);
    td_connection_write(self);
    if (td_connection_wants(self, TD_WANTS_OUTPUT) && !self->loan) td_link_abandon(&self->link);
  }
  td_connection_close(self);
}

// The steps of a connection's life

// Requests that had reached the socket when the drain began count as in flight.
static void drain_when_read(td_connection *self) {
  if (self->is_drained || self->is_closing) return;
  td_link_set_threshold(&self->link, 0);
  if (self->grace > 0 && !td_connection_wants(self, TD_WANTS_WAKING) &&
      td_link_has_input(&self->link))
    return;
  self->is_drained = true;
  td_session_drain(self->session);
}

void td_connection_settle(td_connection *self) {
  if (self->group->is_draining) drain_when_read(self);
  td_connection_write(self);
  if (self->is_closing) return;
  unsigned next = td_session_wants(self->session);
  if (next & TD_WANTS_CLOSE ? self->is_outgoing : self->is_drained && !self->is_admitted) {
    td_connection_close(self);
  } else if (next & TD_WANTS_DROPPING) {
    td_error cause;
    td_error_set(&cause, "%s", self->session->why_dropped);
    td_connection_drop(self, TD_DROP_STALL, &cause);
  } else if (next & TD_WANTS_CLOSE) {
    td_connection_linger(self);
  } else if (next & TD_WANTS_RELIEF && td_pool_is_short(self->group->daemon->service.pool)) {
    td_connection_drop(self, TD_DROP_STALL,
                       &(td_error){"its replies were unread, and memory was short"});
  } else {
    td_connection_set_timer(self, next);
    td_connection_watch(self, (next & TD_WANTS_WAKING ? UV_DISCONNECT : 0) |
                                  (next & TD_WANTS_INPUT ? UV_READABLE : 0) |
                                  (next & TD_WANTS_OUTPUT ? UV_WRITABLE : 0));
    if (next & TD_WANTS_INPUT && self->link.has_input_pending) td_connection_wake(self);
  }
}

static void start_session(td_connection *self, size_t size) {
  td_span first = {self->group->input, size};
  self->peer.takes_files = td_peer_is_local(&self->peer) && !self->link.tls;
  td_error cause;
  if (td_session_create(&self->group->daemon->service, &self->peer, first, &self->session,
                        &cause)) {
    td_connection_drop(self, TD_DROP_LIMIT, &cause);
    return;
  }
  td_session_receive(self->session, first.data, first.size);
  td_connection_settle(self);
}

static void talk(td_connection *self, int events) {
  self->peer.takes_pages = td_loans_are_open_to(&self->group->loans, &self->link);
  if (self->session) {
    if (events & UV_DISCONNECT && td_connection_wants(self, TD_WANTS_WAKING))
      td_session_end_input(self->session);
    if (events & UV_READABLE) td_connection_read(self);
    td_connection_settle(self);
    return;
  }
  size_t size = td_connection_read_shared(self);
  if (size > 0 || (self->group->is_draining && !self->is_closing)) start_session(self, size);
}

static void shake_hands(td_connection *self) {
  td_error cause;
  int events;
  if (td_link_handshake(&self->link, &events, &cause) != TD_OK) {
    td_connection_report(self, TD_DROP_HANDSHAKE, &cause);
    td_connection_linger(self);
    return;
  }
  td_connection_watch(self, events & POLLOUT ? UV_WRITABLE : UV_READABLE);
  if (events || self->is_closing) return;
  self->phase = TD_TALKING;
  td_connection_review(self);
  talk(self, UV_READABLE);
}

static void hear_first_byte(td_connection *self) {
  int first = td_link_peek(&self->link);
  if (first == TD_LINK_BROKEN) td_connection_close(self);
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

void td_connection_step(td_connection *self, int events) {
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
    td_connection_read_shared(self);
    break;
  }
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  if (status < 0)
    td_connection_close(poll->data);
  else
    td_connection_step(poll->data, events);
}

static bool is_gone(td_peer *peer) {
  td_connection *self = (td_connection *)peer;
  return self->is_closing || td_link_has_hung_up(&self->link);
}

static void report_stall(td_peer *peer, const td_error *cause) {
  td_error of_call = *cause;
  td_error_prefix(&of_call, "one of its calls");
  td_connection_report((td_connection *)peer, TD_DROP_STALL, &of_call);
}

static void pass_file(td_peer *peer, int writable, int readable) {
  td_link_pass(&((td_connection *)peer)->link, (int[]){writable, readable});
}

static td_connection *create(td_connections *connections, td_link link) {
  static const td_peer_ops ops = {td_connection_wake,
                                  is_gone,
                                  td_make_credentials,
                                  td_connection_admit,
                                  td_connection_start_job,
                                  report_stall,
                                  pass_file};
  td_connection *self = td_allocate(NULL, sizeof *self, NULL);
  if (!self) return NULL;
  *self = (td_connection){.peer = {&ops, link.ip, connections->meter, .allocator = NULL},
                          .group = connections,
                          .link = link,
                          .stall = TD_NO_TIMEOUT,
                          .guest.owner = self,
                          .references = 1};
  if (uv_poll_init(connections->loop, &self->poll, link.socket) != 0) {
    td_deallocate(NULL, self, sizeof *self);
    return NULL;
  }
  uv_timer_init(connections->loop, &self->timer);
  self->references++;
  self->poll.data = self->timer.data = self;
  LIST_INSERT_HEAD(&connections->open, self, open_link);
  return self;
}

void td_connection_on_woken(td_connection *self) {
  if (self->is_closing || !self->session) return;
  td_session_resume(self->session);
  talk(self, self->link.has_input_pending ? UV_READABLE : 0);
}

void td_connection_open(td_connections *connections, td_link link) {
  td_count(&connections->meter->accepted, 1);
  td_connection *self = create(connections, link);
  if (!self) {
    td_link_fini(&link);
    return;
  }
  trace(self, "has connected");
  td_connection_list(self);
  if (!link.needs_tls && !td_gate_offers_tls(&connections->daemon->gate)) self->phase = TD_TALKING;
  td_connection_review(self);
  td_connection_watch(self, UV_READABLE);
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
  if (self->is_closing) return;
  td_session_resume(self->session);
  td_connection_settle(self);
}
