#include "daemon/server.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "daemon/connection/directory.h"
#include "daemon/follow/settings.h"
#include "daemon/listen/listener.h"
#include "daemon/loop.h"
#include "daemon/systemd.h"
#include "daemon/upkeep.h"

enum {
  MOST_PULSE_MILLISECONDS = 5000,
  SAVED_PER_MILLISECOND = 128 << 10, // A slow cloud disk writes this many bytes in a millisecond.
};

#define LOOKUP_THREADS "8" // The size of libuv's own pool, which only looks up host names.

// Workers mostly wait for disks, so there may be more workers than cores.
enum { WORKERS_PER_LANE = 32 };

static void on_stop_signal(uv_signal_t *signal, int number);
static void on_reload_signal(uv_signal_t *signal, int number);

static const struct {
  int number;
  uv_signal_cb obey;
} signals[] = {{SIGTERM, on_stop_signal}, {SIGINT, on_stop_signal}, {SIGHUP, on_reload_signal}};

// Callbacks find the server in the `data` of their loop.
struct server {
  td_daemon *daemon;
  uv_loop_t uv;
  td_upkeep upkeep;
  uv_timer_t pulse_timer;
  uv_timer_t stop_timer;
  uv_async_t drained;
  uv_work_t first_work;
  uv_signal_t signals[TD_COUNT_OF(signals)];
  td_listener *listeners; // One for each endpoint.
  td_loop *loops[TD_MAX_THREADS];
  td_loop_directory directory;
  uint64_t accepted;
};

static void on_accept(void *context, td_link link) {
  struct server *self = context;
  td_loop_adopt(self->loops[self->accepted++ % self->daemon->config.threads], link);
}

static void on_pulse(uv_timer_t *timer) {
  struct server *self = timer->loop->data;
  td_daemon *daemon = self->daemon;
  bool is_alive = true;
  for (size_t i = 0; i < daemon->config.threads; i++)
    is_alive &= td_loop_ping(self->loops[i]);
  if (is_alive) td_systemd_feed_watchdog();
  if (!is_alive && daemon->metrics.health == TD_HEALTHY)
    td_log(&daemon->logger, TD_LOG_ERROR, "an event loop is stuck");
  if (daemon->metrics.health != TD_STOPPING)
    daemon->metrics.health = is_alive ? TD_HEALTHY : TD_STUCK;
}

static td_code reload(td_daemon *daemon, td_config *fresh, td_error *error) {
  TD_TRY(td_config_init(fresh, daemon->config.argc, daemon->config.argv, error));
  TD_TRY(td_follow_check_with_store(daemon, fresh, error));
  TD_TRY(td_gate_load(&daemon->gate, fresh, daemon->endpoints, daemon->endpoint_count,
                      &daemon->logger, error));
  daemon->logger.level = td_config_level(fresh);
  td_config_log_unapplied(&daemon->config, fresh, &daemon->logger);
  return td_follow_apply_config(daemon, fresh, error);
}

static void on_reload_signal(uv_signal_t *signal, int number) {
  (void)number;
  struct server *self = signal->loop->data;
  td_daemon *daemon = self->daemon;
  if (daemon->metrics.health == TD_STOPPING) return;
  td_systemd_reloading();
  td_config fresh;
  td_error error;
  if (reload(daemon, &fresh, &error) == TD_OK)
    td_log(&daemon->logger, TD_LOG_INFO, "reloaded");
  else
    td_log(&daemon->logger, TD_LOG_ERROR, "kept the old settings: %s", error.message);
  td_config_fini(&fresh);
  for (size_t i = 0; i < daemon->config.threads; i++)
    td_loop_ring(self->loops[i]);
  td_systemd_ready();
}

static void on_drained(uv_async_t *drained) {
  struct server *self = drained->loop->data;
  for (size_t i = 0; i < self->daemon->config.threads; i++) {
    if (!td_loop_is_drained(self->loops[i])) return;
  }
  uv_stop(&self->uv);
}

static void on_stop_timeout(uv_timer_t *timer) {
  td_daemon *daemon = ((struct server *)timer->loop->data)->daemon;
  td_log(&daemon->logger, TD_LOG_WARNING, "dropping the connections that are still busy: %" PRIu64,
         (uint64_t)daemon->metrics.connections);
  uv_stop(timer->loop);
}

static void stop_listening(struct server *self) {
  for (size_t i = 0; self->listeners && i < self->daemon->endpoint_count; i++)
    td_listener_stop(&self->listeners[i]);
}

// The requests in flight get the part of --stop-timeout that saving the CPU bundles is not expected
// to need, since a supervisor may kill the daemon soon after. The requests always get at least a
// tenth of the timeout.
static uint64_t drain_timeout(const td_daemon *daemon) {
  uint64_t timeout = daemon->config.stop_timeout;
  uint64_t saving = td_store_unsaved_size(daemon->service.store) / SAVED_PER_MILLISECOND;
  return timeout - td_min(saving, timeout - timeout / 10);
}

// Only SIGINT cuts the wait short: some supervisors send SIGTERM to a process and to its group.
static void on_stop_signal(uv_signal_t *signal, int number) {
  struct server *self = signal->loop->data;
  td_daemon *daemon = self->daemon;
  if (daemon->metrics.health == TD_STOPPING) {
    if (number == SIGINT) on_stop_timeout(&self->stop_timer);
    return;
  }
  daemon->metrics.health = TD_STOPPING;
  td_store_transfers(daemon->service.store)->is_stopping = true;
  td_systemd_stopping(daemon->config.stop_timeout);
  stop_listening(self);
  for (size_t i = 0; i < daemon->config.threads; i++)
    td_loop_drain(self->loops[i], &self->drained);
  uint64_t timeout = drain_timeout(daemon);
  uv_timer_start(&self->stop_timer, on_stop_timeout, timeout, 0);
  td_log(&daemon->logger, TD_LOG_INFO, "stopping on SIG%s; the requests in flight get %g s",
         sigabbrev_np(number), (double)timeout / 1000);
}

void td_hold_signals(bool is_held) {
  sigset_t set;
  sigemptyset(&set);
  for (size_t i = 0; i < TD_COUNT_OF(signals); i++)
    sigaddset(&set, signals[i].number);
  pthread_sigmask(is_held ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
}

static void do_nothing(uv_work_t *work) {
  (void)work;
}

// libuv starts its pool on first use, and aborts if it cannot. The pool is therefore started before
// any peer has been served.
static void start_lookup_threads(struct server *self) {
  setenv("UV_THREADPOOL_SIZE", LOOKUP_THREADS, false);
  uv_queue_work(&self->uv, &self->first_work, do_nothing, NULL);
}

static td_code start_handles(struct server *self, td_error *error) {
  int status = uv_async_init(&self->uv, &self->drained, on_drained);
  for (size_t i = 0; i < TD_COUNT_OF(signals) && status == 0; i++) {
    status = uv_signal_init(&self->uv, &self->signals[i]);
    if (status == 0)
      status = uv_signal_start(&self->signals[i], signals[i].obey, signals[i].number);
  }
  if (status != 0) return td_fail_errno(error, -status, "cannot watch for signals");
  uint64_t pulse = td_min(td_systemd_watchdog_period() / 4 + 1, MOST_PULSE_MILLISECONDS);
  uv_timer_init(&self->uv, &self->stop_timer);
  uv_timer_init(&self->uv, &self->pulse_timer);
  td_upkeep_start(&self->upkeep, self->daemon, &self->uv);
  uv_timer_start(&self->pulse_timer, on_pulse, pulse, pulse);
  return TD_OK;
}

static td_code start_listening(struct server *self, td_error *error) {
  td_daemon *daemon = self->daemon;
  self->listeners = td_allocate_zeroed(NULL, daemon->endpoint_count * sizeof(td_listener), error);
  if (!self->listeners) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < daemon->endpoint_count; i++) {
    self->listeners[i] = (td_listener){.endpoint = &daemon->endpoints[i],
                                       .logger = &daemon->logger,
                                       .on_accept = on_accept,
                                       .context = self};
    TD_TRY(td_endpoint_open(&daemon->endpoints[i], &daemon->config, error));
    TD_TRY(td_listener_start(&self->listeners[i], &self->uv, error));
  }
  for (size_t i = 0; i < daemon->endpoint_count; i++)
    td_log(&daemon->logger, TD_LOG_INFO, "listening on %s",
           td_endpoint_name(&daemon->endpoints[i]).text);
  return TD_OK;
}

static td_code start(struct server *self, td_error *error) {
  td_daemon *daemon = self->daemon;
  TD_TRY(td_follow_check_with_store(daemon, &daemon->config, error));
  TD_TRY(start_handles(self, error));
  start_lookup_threads(self);
  daemon->service.directory = td_loop_directory_init(&self->directory, daemon->config.threads);
  for (size_t i = 0; i < daemon->config.threads; i++)
    TD_TRY(td_loop_start(daemon, i, &self->loops[i], error));
  TD_TRY(start_listening(self, error));
  return td_follow_apply_config(daemon, &daemon->config, error);
}

static void close_handle(uv_handle_t *handle, void *unused) {
  (void)unused;
  if (!uv_is_closing(handle)) uv_close(handle, NULL);
}

static void stop(struct server *self) {
  td_daemon *daemon = self->daemon;
  stop_listening(self);
  for (size_t i = 0; i < daemon->endpoint_count; i++)
    td_endpoint_close(&daemon->endpoints[i]);
  for (size_t i = 0; i < daemon->config.threads; i++)
    td_loop_stop(self->loops[i]);
  uv_walk(&self->uv, close_handle, NULL);
  uv_run(&self->uv, UV_RUN_DEFAULT);
  uv_loop_close(&self->uv);
  for (td_lane lane = 0; lane < TD_LANES; lane++)
    td_task_queue_fini(&daemon->lanes[lane]);
  td_deallocate(NULL, self->listeners, daemon->endpoint_count * sizeof(td_listener));
  td_logger_flush(&daemon->logger, true);
}

td_code td_server_run(td_daemon *daemon, td_error *error) {
  struct server self = {.daemon = daemon};
  int status = uv_loop_init(&self.uv);
  if (status != 0) return td_fail_errno(error, -status, "cannot start the main loop");
  self.uv.data = &self;
  static const char *const names[TD_LANES] = {"worker", "disk reader", "disk writer"};
  for (td_lane lane = 0; lane < TD_LANES; lane++)
    td_task_queue_init(&daemon->lanes[lane], names[lane], WORKERS_PER_LANE);
  daemon->lanes[TD_DISK_WRITE_LANE].is_background = true;
  td_code code = start(&self, error);
  if (code == TD_OK) {
    td_systemd_ready();
    td_hold_signals(false);
    uv_run(&self.uv, UV_RUN_DEFAULT);
    td_hold_signals(true);
  }
  stop(&self);
  return code;
}
