#include "daemon/loop.h"

#include <pthread.h>
#include <unistd.h>

#include "base/allocator.h"
#include "base/bytes.h"
#include "daemon/connection.h"

struct td_loop {
  uv_loop_t uv;
  uv_async_t doorbell;
  pthread_t thread;
  pthread_mutex_t lock; // Guards the next two.
  td_bytes arrivals;    // An array of sockets.
  bool is_stopping;
  td_connections connections;
};

static void on_doorbell(uv_async_t *doorbell) {
  td_loop *loop = doorbell->data;
  pthread_mutex_lock(&loop->lock);
  td_bytes arrivals = loop->arrivals;
  loop->arrivals = (td_bytes){0};
  bool is_stopping = loop->is_stopping;
  pthread_mutex_unlock(&loop->lock);

  for (size_t i = 0; i < arrivals.size / sizeof(int); i++)
    td_connection_open(&loop->connections, ((int *)arrivals.data)[i]);
  td_bytes_fini(&arrivals);
  td_connections_wake(&loop->connections);
  if (!is_stopping) return;
  td_connections_close(&loop->connections);
  uv_close((uv_handle_t *)doorbell, NULL);
}

static void *run(void *argument) {
  td_loop *loop = argument;
  uv_run(&loop->uv, UV_RUN_DEFAULT);
  return NULL;
}

static int start_thread(td_loop *loop) {
  int status = uv_async_init(&loop->uv, &loop->doorbell, on_doorbell);
  if (status != 0) return status;
  loop->doorbell.data = loop;
  status = uv_translate_sys_error(pthread_create(&loop->thread, NULL, run, loop));
  if (status == 0) return 0;
  uv_close((uv_handle_t *)&loop->doorbell, NULL);
  run(loop);
  return status;
}

static void destroy(td_loop *loop) {
  pthread_mutex_destroy(&loop->connections.lock);
  pthread_mutex_destroy(&loop->lock);
  td_deallocate(NULL, loop, sizeof *loop);
}

td_code td_loop_start(const td_service *service, uint64_t stall_timeout, td_loop **out_loop,
                      td_error *error) {
  td_loop *loop = td_allocate(NULL, sizeof *loop, error);
  if (!loop) return TD_RESOURCE_EXHAUSTED;
  pthread_mutex_init(&loop->lock, NULL);
  loop->arrivals = (td_bytes){0};
  loop->is_stopping = false;
  loop->connections.loop = &loop->uv;
  loop->connections.service = service;
  loop->connections.stall_timeout = stall_timeout;
  loop->connections.doorbell = &loop->doorbell;
  pthread_mutex_init(&loop->connections.lock, NULL);
  LIST_INIT(&loop->connections.open);
  LIST_INIT(&loop->connections.woken);

  int status = uv_loop_init(&loop->uv);
  if (status == 0) {
    status = start_thread(loop);
    if (status != 0) uv_loop_close(&loop->uv);
  }
  if (status != 0) {
    destroy(loop);
    return td_fail_errno(error, -status, "cannot start an event loop");
  }
  *out_loop = loop;
  return TD_OK;
}

void td_loop_adopt(td_loop *loop, int socket) {
  pthread_mutex_lock(&loop->lock);
  if (td_bytes_append(&loop->arrivals, &socket, sizeof socket, NULL) != TD_OK) close(socket);
  uv_async_send(&loop->doorbell);
  pthread_mutex_unlock(&loop->lock);
}

void td_loop_stop(td_loop *loop) {
  if (!loop) return;
  pthread_mutex_lock(&loop->lock);
  loop->is_stopping = true;
  uv_async_send(&loop->doorbell);
  pthread_mutex_unlock(&loop->lock);
  pthread_join(loop->thread, NULL);
  uv_loop_close(&loop->uv);
  destroy(loop);
}
