// libuv tells us when the socket is ready, and we make the system calls. Its streams cannot read
// into two places at once, and would queue writes without bound.
#include "daemon/connection.h"

#include <errno.h>
#include <linux/sockios.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/clock.h"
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
  LIST_ENTRY(td_connection) woken_link; // This and the next are under the group's lock.
  bool is_woken;
  td_connections *group;
  td_session *session; // NULL once all has been said.
  int socket;
  int events;
  int references; // The handles that are not yet closed, and the work under way.
  atomic_bool is_closing;
  bool is_working;
  int unsent; // What the kernel still held for the peer when the stall timer started.
  uv_poll_t poll;
  uv_timer_t timer; // For a stall, or for the deadline of a wait.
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
  pthread_mutex_lock(&self->group->lock);
  if (self->is_woken) LIST_REMOVE(self, woken_link);
  pthread_mutex_unlock(&self->group->lock);
  close(self->socket);
  td_deallocate(allocator_of(self->group), self, sizeof *self);
}

static void on_handle_closed(uv_handle_t *handle) {
  release(handle->data);
}

// Its memory is freed at once, since hundreds of connections may close in one turn of the loop.
static void end_session(struct td_connection *self) {
  if (self->is_working) return;
  td_session_destroy(self->session);
  self->session = NULL;
}

static void close_connection(struct td_connection *self) {
  if (self->is_closing) return;
  self->is_closing = true;
  end_session(self);
  LIST_REMOVE(self, link);
  uv_close((uv_handle_t *)&self->poll, on_handle_closed);
  uv_close((uv_handle_t *)&self->timer, on_handle_closed);
}

static bool wants(const struct td_connection *self, unsigned what) {
  return !self->is_closing && self->session && (td_session_wants(self->session) & what);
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

static int unsent_size(const struct td_connection *self) {
  int size = 0;
  ioctl(self->socket, SIOCOUTQ, &size);
  return size;
}

static void on_stalled(uv_timer_t *timer) {
  struct td_connection *self = timer->data;
  // A slow reader can go a long time without making the socket writable.
  if (wants(self, TD_WANTS_OUTPUT) && unsent_size(self) < self->unsent) {
    settle(self);
    return;
  }
  if (self->session) td_session_time_out(self->session, self->group->stall_timeout);
  take_turn(self, TD_WANTS_OUTPUT, write_once);
  close_connection(self);
}

static void restart_stall_timer(struct td_connection *self) {
  if (wants(self, TD_WANTS_OUTPUT)) self->unsent = unsent_size(self);
  uv_timer_start(&self->timer, on_stalled, self->group->stall_timeout, 0);
}

static void resume(struct td_connection *self) {
  td_session_resume(self->session);
  settle(self);
}

static void on_deadline(uv_timer_t *timer) {
  resume(timer->data);
}

static void set_timer(struct td_connection *self) {
  uint64_t deadline =
      wants(self, TD_WANTS_WAKING) ? td_session_deadline(self->session) : UINT64_MAX;
  if (td_session_is_busy(self->session))
    restart_stall_timer(self);
  else if (deadline == UINT64_MAX)
    uv_timer_stop(&self->timer);
  else
    uv_timer_start(&self->timer, on_deadline,
                   (deadline - td_min(deadline, td_steady_now())) / 1000 + 1, 0);
}

// Half of the overdraft is kept for peers that read their replies.
static bool is_hogging(const struct td_connection *self) {
  td_pool *pool = self->group->service->pool;
  return td_session_has_backlog(self->session) &&
         td_pool_used(pool) > td_pool_limit(pool) + TD_POOL_OVERDRAFT / 2;
}

// Closing a socket with unread input resets it, and the peer might lose our last reply. So we read
// on, into nothing, until it hangs up or the stall timer fires.
static void linger(struct td_connection *self) {
  end_session(self);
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
  self->is_working = false;
  if (!self->is_closing) resume(self);
  release(self);
}

// Until the work is done the session belongs to the worker, so no callback may fire.
static void start_work(struct td_connection *self) {
  uv_timer_stop(&self->timer);
  watch(self, 0);
  self->is_working = true;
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
  } else if (is_hogging(self)) {
    close_connection(self);
  } else {
    set_timer(self);
    watch(self, (next & TD_WANTS_WAKING ? UV_DISCONNECT : 0) |
                    (next & TD_WANTS_INPUT ? UV_READABLE : 0) |
                    (next & TD_WANTS_OUTPUT ? UV_WRITABLE : 0));
  }
}

static void on_ready(uv_poll_t *poll, int status, int events) {
  struct td_connection *self = poll->data;
  if (status < 0) {
    close_connection(self);
  } else if (!self->session) {
    discard_input(self);
  } else {
    if (events & UV_DISCONNECT && wants(self, TD_WANTS_WAKING)) td_session_end_input(self->session);
    if (events & UV_READABLE) take_turn(self, TD_WANTS_INPUT, read_once);
    settle(self);
  }
}

static void wake(void *context) {
  struct td_connection *self = context;
  td_connections *group = self->group;
  pthread_mutex_lock(&group->lock);
  if (!self->is_woken) LIST_INSERT_HEAD(&group->woken, self, woken_link);
  self->is_woken = true;
  if (group->doorbell) uv_async_send(group->doorbell);
  pthread_mutex_unlock(&group->lock);
}

static struct td_connection *take_woken(td_connections *group) {
  pthread_mutex_lock(&group->lock);
  struct td_connection *first = LIST_FIRST(&group->woken);
  if (first) {
    LIST_REMOVE(first, woken_link);
    first->is_woken = false;
  }
  pthread_mutex_unlock(&group->lock);
  return first;
}

void td_connections_wake(td_connections *connections) {
  for (struct td_connection *self; (self = take_woken(connections));) {
    if (!self->is_working && wants(self, TD_WANTS_WAKING)) resume(self);
  }
}

static bool is_gone(void *context) {
  struct td_connection *self = context;
  return self->is_closing ||
         poll(&(struct pollfd){.fd = self->socket, .events = POLLRDHUP}, 1, 0) > 0;
}

static bool is_unix(int socket) {
  int domain = 0;
  getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
  return domain == AF_UNIX;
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
  td_peer peer = {.is_local = is_unix(socket), .waker = {wake, self}, .is_gone = is_gone};
  if (td_session_create(connections->service, peer, &self->session, NULL) != TD_OK ||
      uv_poll_init(connections->loop, &self->poll, socket) != 0) {
    release(self);
    return;
  }
  uv_timer_init(connections->loop, &self->timer);
  self->references++;
  self->poll.data = self->timer.data = self->work.data = self;
  LIST_INSERT_HEAD(&connections->open, self, link);
  watch(self, UV_READABLE);
}

void td_connections_close(td_connections *connections) {
  pthread_mutex_lock(&connections->lock);
  connections->doorbell = NULL;
  pthread_mutex_unlock(&connections->lock);
  while (!LIST_EMPTY(&connections->open))
    close_connection(LIST_FIRST(&connections->open));
}
