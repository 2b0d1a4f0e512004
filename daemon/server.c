#include "daemon/server.h"

#include <signal.h>
#include <stdlib.h>

#include "base/allocator.h"
#include "base/numbers.h"
#include "daemon/listener.h"
#include "daemon/log.h"
#include "daemon/loop.h"
#include "daemon/socket.h"

// Freed memory stays warm for 10 to 12 seconds.
enum { TRIM_MILLISECONDS = 2000, TRIM_AGE = 5 };

// They mostly wait for disks, so there may be more of them than cores.
#define DEFAULT_WORKERS "32"

static const int stop_signals[] = {SIGTERM, SIGINT};

struct server {
  const td_config *config;
  const td_service *service;
  uv_loop_t uv;
  uv_timer_t trim_timer;
  uv_work_t first_work;
  uv_signal_t signals[TD_COUNT_OF(stop_signals)];
  td_listener *listeners;
  td_loop *loops[TD_MAX_THREADS];
  uint64_t accepted;
};

static void on_accept(void *context, int socket) {
  struct server *self = context;
  td_loop_adopt(self->loops[self->accepted++ % self->config->threads], socket);
}

static void on_trim(uv_timer_t *timer) {
  struct server *self = timer->data;
  td_pool_trim(self->service->pool, TRIM_AGE);
}

static void on_signal(uv_signal_t *signal, int number) {
  td_log(TD_LOG_INFO, "stopping on SIG%s", sigabbrev_np(number));
  uv_stop(signal->loop);
}

void td_hold_stop_signals(bool is_held) {
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < TD_COUNT_OF(stop_signals); i++)
    sigaddset(&set, stop_signals[i]);
  pthread_sigmask(is_held ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

static void do_nothing(uv_work_t *work) {
  (void)work;
}

// libuv starts its workers on first use, and aborts if it cannot. Better now than with bundles
// held.
static void start_workers(struct server *self) {
  setenv("UV_THREADPOOL_SIZE", DEFAULT_WORKERS, false);
  uv_queue_work(&self->uv, &self->first_work, do_nothing, NULL);
}

static td_code start(struct server *self, td_error *error) {
  const td_config *config = self->config;
  for (size_t i = 0; i < TD_COUNT_OF(stop_signals); i++) {
    int status = uv_signal_init(&self->uv, &self->signals[i]);
    if (status == 0) status = uv_signal_start(&self->signals[i], on_signal, stop_signals[i]);
    if (status != 0) return td_fail_errno(error, -status, "cannot watch for signals");
  }
  start_workers(self);
  uv_timer_init(&self->uv, &self->trim_timer);
  self->trim_timer.data = self;
  uv_timer_start(&self->trim_timer, on_trim, TRIM_MILLISECONDS, TRIM_MILLISECONDS);

  for (size_t i = 0; i < config->threads; i++)
    TD_TRY(td_loop_start(self->service, config->stall_timeout, &self->loops[i], error));
  self->listeners = td_allocate_zeroed(NULL, config->listen.count * sizeof(td_listener), error);
  if (!self->listeners) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < config->listen.count; i++)
    TD_TRY(td_listener_open(&self->listeners[i], &self->uv, config->listen.items[i], on_accept,
                            self, error));
  for (size_t i = 0; i < config->listen.count; i++)
    td_log(TD_LOG_INFO, "listening on %s", td_socket_address(self->listeners[i].socket).text);
  return TD_OK;
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void stop(struct server *self) {
  for (size_t i = 0; self->listeners && i < self->config->listen.count; i++)
    td_listener_close(&self->listeners[i]);
  for (size_t i = 0; i < self->config->threads; i++)
    td_loop_stop(self->loops[i]);
  uv_walk(&self->uv, close_handle, NULL);
  uv_run(&self->uv, UV_RUN_DEFAULT);
  uv_loop_close(&self->uv);
  td_deallocate(NULL, self->listeners, self->config->listen.count * sizeof(td_listener));
}

td_code td_server_run(const td_config *config, const td_service *service, td_error *error) {
  struct server self = {.config = config, .service = service};
  int status = uv_loop_init(&self.uv);
  if (status != 0) return td_fail_errno(error, -status, "cannot start the main loop");
  td_code code = start(&self, error);
  if (code == TD_OK) {
    td_hold_stop_signals(false);
    uv_run(&self.uv, UV_RUN_DEFAULT);
    td_hold_stop_signals(true);
  }
  stop(&self);
  return code;
}
