// libuv tells us when the socket is ready, and we make the system calls. Its streams cannot read
// into two places at once, and would queue writes without bound.
#include "daemon/connection.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "service/session.h"

enum {
  TURN_SIZE = 4 << 20, // What one connection may read, and write, before the others have a turn.
  // After a large tensor there is likely another, and what we read ahead of its head gets copied.
  READ_AHEAD_SIZE = 4 << 10,
};

struct td_connection {
  LIST_ENTRY(td_connection) link;
  td_connections *group;
  td_session *session;
  int socket;
  int events;
  int references; // The handles that are not yet closed, and the work under way.
  bool is_closing;
  bool is_lingering;
  uv_poll_t poll;
  uv_timer_t stall_timer;
  uv_work_t work;
};

static void on_ready(uv_poll_t *poll, int status, int events);
static void settle(struct td_connection *self);

static td_allocator *allocator_of(const td_connections *group) {
  return td_pool_overdraft_allocator(group->service->pool);
}

static void release(struct td_connection *self) {
  if (--self->references > 0) return;
  td_session_destroy(self->session);
  close(self->socket);
  td_deallocate(allocator_of(self->group), self, sizeof *self);
}

static void on_handle_closed(uv_handle_t *handle) {
  release(handle->data);
}

static void close_connection(struct td_connection *self) {
  if (self->is_closing) return;
  self->is_closing = true;
  LIST_REMOVE(self, link);
  uv_close((uv_handle_t *)&self->poll, on_handle_closed);
  uv_close((uv_handle_t *)&self->stall_timer, on_handle_closed);
}

static bool wants(const struct td_connection *self, unsigned what) {
  return !self->is_closing && (td_session_wants(self->session) & what);
}

// Returns how much a system call moved, and closes the connection if it failed for good.
static size_t moved(struct td_connection *self, ssize_t result) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) close_connection(self);
  return result < 0 ? 0 : (size_t)result;
}

// This and write_once return what they moved, or 0 if it is no use trying again at once.
static size_t read_once(struct td_connection *self) {
  struct iovec parts[2] = {{0}, {self->group->input, sizeof self->group->input}};
  parts[0].iov_base = td_session_window(self->session, &parts[0].iov_len);
  if (parts[0].iov_len > sizeof self->group->input / 4) parts[1].iov_len = READ_AHEAD_SIZE;
  ssize_t result =
      parts[0].iov_len
          ? recvmsg(self->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0)
          : recv(self->socket, parts[1].iov_base, parts[1].iov_len, 0);
  if (result == 0) td_session_end_input(self->session);
  size_t size = moved(self, result);
  size_t direct = td_min(size, parts[0].iov_len);
  if (direct > 0) td_session_receive(self->session, parts[0].iov_base, direct);
  if (size > direct) td_session_receive(self->session, parts[1].iov_base, size - direct);
  return size == parts[0].iov_len + parts[1].iov_len ? size : 0;
}

static size_t write_once(struct td_connection *self) {
  td_span spans[TD_OUTBOX_SPANS];
  td_session_output(self->session, spans);
  struct iovec parts[] = {{(void *)spans[0].data, spans[0].size},
                          {(void *)spans[1].data, td_min(spans[1].size, TURN_SIZE)}};
  ssize_t result =
      parts[1].iov_len
          ? sendmsg(self->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL)
          : send(self->socket, parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL);
  size_t size = moved(self, result);
  if (size > 0) td_session_wrote(self->session, size);
  return size == parts[0].iov_len + parts[1].iov_len ? size : 0;
}

static void take_turn(struct td_connection *self, unsigned want,
                      size_t (*move_once)(struct td_connection *)) {
  for (size_t total = 0, size = 1; size > 0 && total < TURN_SIZE && wants(self, want);
       total += size)
    size = move_once(self);
}

static void watch(struct td_connection *self, int events) {
  if (events == self->events) return;
  self->events = events;
  if (uv_poll_start(&self->poll, events, on_ready) != 0) close_connection(self);
}

static void on_stalled(uv_timer_t *timer) {
  struct td_connection *self = timer->data;
  td_session_time_out(self->session, self->group->stall_timeout);
  take_turn(self, TD_WANTS_OUTPUT, write_once);
  close_connection(self);
}

static void restart_stall_timer(struct td_connection *self) {
  uv_timer_start(&self->stall_timer, on_stalled, self->group->stall_timeout, 0);
}

// Closing a socket with unread input resets it, and the peer might lose our last reply. So we read
// on, into nothing, until it hangs up or the stall timer fires.
static void linger(struct td_connection *self) {
  self->is_lingering = true;
  shutdown(self->socket, SHUT_WR);
  restart_stall_timer(self);
  watch(self, UV_READABLE);
}

static void discard_input(struct td_connection *self) {
  ssize_t result = recv(self->socket, self->group->input, sizeof self->group->input, 0);
  if (result == 0) close_connection(self);
  moved(self, result);
}

static void do_work(uv_work_t *work) {
  td_session_work(((struct td_connection *)work->data)->session);
}

static void on_work_done(uv_work_t *work, int status) {
  (void)status;
  struct td_connection *self = work->data;
  if (!self->is_closing) {
    td_session_resume(self->session);
    settle(self);
  }
  release(self);
}

// Until the work is done the session belongs to the worker, so no callback may fire.
static void start_work(struct td_connection *self) {
  uv_timer_stop(&self->stall_timer);
  watch(self, 0);
  self->references++;
  uv_queue_work(self->group->loop, &self->work, do_work, on_work_done);
}

// Writes what it can, and arranges for whatever the session wants next.
static void settle(struct td_connection *self) {
  take_turn(self, TD_WANTS_OUTPUT, write_once);
  if (self->is_closing) return;
  unsigned next = td_session_wants(self->session);
  if (next & TD_WANTS_WORK) {
    start_work(self);
  } else if (next & TD_WANTS_CLOSE) {
    linger(self);
  } else {
    if (td_session_is_busy(self->session))
      restart_stall_timer(self);
    else
      uv_timer_stop(&self->stall_timer);
    watch(self,
          (next & TD_WANTS_INPUT ? UV_READABLE : 0) | (next & TD_WANTS_OUTPUT ? UV_WRITABLE : 0));
  }
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  struct td_connection *self = poll->data;
  if (status < 0) {
    close_connection(self);
  } else if (self->is_lingering) {
    discard_input(self);
  } else {
    if (events & UV_READABLE) take_turn(self, TD_WANTS_INPUT, read_once);
    settle(self);
  }
}

void td_connection_open(td_connections *connections, int socket) {
  struct td_connection *self = td_allocate_zeroed(allocator_of(connections), sizeof *self, NULL);
  if (!self) {
    close(socket);
    return;
  }
  self->group = connections;
  self->socket = socket;
  self->references = 1;
  if (td_session_create(connections->service, &self->session, NULL) != TD_OK ||
      uv_poll_init(connections->loop, &self->poll, socket) != 0) {
    release(self);
    return;
  }
  uv_timer_init(connections->loop, &self->stall_timer);
  self->references++;
  self->poll.data = self->stall_timer.data = self->work.data = self;
  LIST_INSERT_HEAD(&connections->open, self, link);
  watch(self, UV_READABLE);
}

void td_connections_close(td_connections *connections) {
  while (!LIST_EMPTY(&connections->open))
    close_connection(LIST_FIRST(&connections->open));
}
