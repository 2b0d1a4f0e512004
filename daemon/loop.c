#include "daemon/loop.h"

#include <pthread.h>

#include "base/bytes.h"
#include "base/memory/allocator.h"
#include "daemon/outgoing/routes.h"

struct td_loop {
  uv_loop_t uv;
  uv_async_t doorbell;
  pthread_t thread;
  atomic_bool has_answered;
  atomic_bool is_drained;
  pthread_mutex_t lock; // Guards `arrivals`, `on_drained` and `is_stopping`.
  td_bytes arrivals;    // An array of links.
  uv_async_t *on_drained;
  bool is_stopping;
  td_routes routes;
  td_connections connections;
};

static void drain(td_loop *loop, uv_async_t *on_drained) {
  td_routes_close(&loop->routes);
  if (!loop->connections.is_draining) td_connections_drain(&loop->connections);
  if (!LIST_EMPTY(&loop->connections.open)) return;
  loop->is_drained = true;
  uv_async_send(on_drained);
}

static void close_handles(td_loop *loop) {
  td_routes_close(&loop->routes);
  td_connections_close(&loop->connections);
  uv_close((uv_handle_t *)&loop->doorbell, NULL);
}

static void on_doorbell(uv_async_t *doorbell) {
  td_loop *loop = doorbell->data;
  loop->has_answered = true;
  pthread_mutex_lock(&loop->lock);
  td_bytes arrivals = loop->arrivals;
  loop->arrivals = (td_bytes){0};
  uv_async_t *on_drained = loop->on_drained;
  bool is_stopping = loop->is_stopping;
  pthread_mutex_unlock(&loop->lock);

  for (size_t i = 0; i < arrivals.size / sizeof(td_link); i++)
    td_connection_open(&loop->connections, ((td_link *)arrivals.data)[i]);
  td_bytes_fini(&arrivals);
  td_connections_review(&loop->connections);
  td_routes_run(&loop->routes);
  td_connections_wake(&loop->connections);
  td_connections_run_errands(&loop->connections);
  if (on_drained) drain(loop, on_drained);
  if (is_stopping) close_handles(loop);
}

static void *run(void *argument) {
  td_loop *loop = argument;
  td_connections_join_directory(&loop->connections);
  uv_run(&loop->uv, UV_RUN_DEFAULT);
  return NULL;
}

static int start_thread(td_loop *loop, td_daemon *daemon, size_t index) {
  int status = uv_async_init(&loop->uv, &loop->doorbell, on_doorbell);
  if (status != 0) return status;
  loop->doorbell.data = loop;
  td_connections_init(&loop->connections, daemon, index, &loop->doorbell);
  td_routes_init(&loop->routes, &loop->connections, &daemon->pullers.inboxes[index]);
  status = uv_translate_sys_error(pthread_create(&loop->thread, NULL, run, loop));
  if (status == 0) {
    pthread_setname_np(loop->thread, "loop");
    return 0;
  }
  close_handles(loop);
  uv_run(&loop->uv, UV_RUN_DEFAULT);
  return status;
}

td_code td_loop_start(td_daemon *daemon, size_t index, td_loop **out_loop, td_error *error) {
  td_loop *loop = td_allocate(NULL, sizeof *loop, error);
  if (!loop) return TD_RESOURCE_EXHAUSTED;
  // The connections' buffer is left untouched, so that it takes no memory until it is used.
  memset(loop, 0, offsetof(td_loop, connections.input));
  loop->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  loop->has_answered = true;
  int status = uv_loop_init(&loop->uv);
  if (status == 0) {
    status = start_thread(loop, daemon, index);
    if (status != 0) uv_loop_close(&loop->uv);
  }
  if (status != 0) {
    td_deallocate(NULL, loop, sizeof *loop);
    return td_fail_errno(error, -status, "cannot start an event loop");
  }
  *out_loop = loop;
  return TD_OK;
}

// The doorbell is signalled under the lock, so that the loop cannot close the doorbell first.
static void ring_and_unlock(td_loop *loop) {
  uv_async_send(&loop->doorbell);
  pthread_mutex_unlock(&loop->lock);
}

void td_loop_adopt(td_loop *loop, td_link link) {
  pthread_mutex_lock(&loop->lock);
  if (td_bytes_append(&loop->arrivals, &link, sizeof link, NULL) != TD_OK) td_link_fini(&link);
  ring_and_unlock(loop);
}

void td_loop_ring(td_loop *loop) {
  uv_async_send(&loop->doorbell);
}

bool td_loop_ping(td_loop *loop) {
  bool has_answered = atomic_exchange(&loop->has_answered, false);
  td_loop_ring(loop);
  return has_answered;
}

void td_loop_drain(td_loop *loop, uv_async_t *on_drained) {
  pthread_mutex_lock(&loop->lock);
  loop->on_drained = on_drained;
  ring_and_unlock(loop);
}

bool td_loop_is_drained(const td_loop *loop) {
  return loop->is_drained;
}

void td_loop_stop(td_loop *loop) {
  if (!loop) return;
  pthread_mutex_lock(&loop->lock);
  loop->is_stopping = true;
  ring_and_unlock(loop);
  pthread_join(loop->thread, NULL);
  uv_loop_close(&loop->uv);
  td_deallocate(NULL, loop, sizeof *loop);
}
