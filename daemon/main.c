#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/memory/allocator.h"
#include "base/units.h"
#include "daemon/connection/admission.h"
#include "daemon/follow/settings.h"
#include "daemon/server.h"
#include "daemon/systemd.h"
#include "format/json.h"
#include "runtime/service/extension.h"
#include "runtime/service/functions/table.h"
#include "store/room.h"
#include "tensord/plugin.h"

enum { EXIT_USAGE = 2 };

static void prepare_process(void) {
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  // A socket or a bundle's file must never get the number of a standard stream that was closed.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  td_raise_file_limit();
  td_json_guard_loads();
}

static td_code find_endpoints(td_daemon *daemon, td_error *error) {
  int inherited = sd_listen_fds(true);
  if (inherited < 0 || inherited > TD_MAX_FLAG_REPEATS)
    return td_fail(error, TD_INVALID_ARGUMENT, "cannot take the sockets that LISTEN_FDS gives");
  td_endpoint *next = daemon->endpoints;
  for (int i = 0; i < inherited; i++)
    TD_TRY(td_endpoint_inherit(SD_LISTEN_FDS_START + i, next++, error));
  for (size_t i = 0; i < daemon->config.listen.count; i++)
    TD_TRY(td_endpoint_resolve(daemon->config.listen.items[i], next++, error));
  if (next == daemon->endpoints) TD_TRY(td_endpoint_resolve(TD_DEFAULT_ADDRESS, next++, error));
  daemon->endpoint_count = (size_t)(next - daemon->endpoints);
  return TD_OK;
}

static void log_notice(void *logger, const char *message) {
  td_log(logger, TD_LOG_WARNING, "%s", message);
}

static td_code open_store(td_daemon *daemon, td_error *error) {
  const td_config *config = &daemon->config;
  td_store_options options = {.struct_size = sizeof options,
                              .pool = daemon->service.pool,
                              .job = config->job,
                              .task = (unsigned)config->task,
                              .cpu_devices = (unsigned)config->cpu_devices,
                              .shm_dir = config->shm_dir,
                              .state_dir = config->state_dir,
                              .shm_limit = config->shm_limit,
                              .disk_limit = config->disk_limit,
                              .gpu_limit = config->gpu_limit,
                              .use_gpus = !config->no_gpu,
                              .on_notice = log_notice,
                              .notice_context = &daemon->logger};
  td_long_step step;
  td_long_step_begin(&step, "Restoring the bundles");
  td_code code = td_store_create(&options, &daemon->service.store, error);
  td_long_step_end(&step);
  if (code) return code;
  td_pool_set_reclaimer(daemon->service.pool, td_store_drop_deltas, daemon->service.store);
  td_pool_set_evictor(daemon->service.pool, td_store_evict, daemon->service.store);
  return TD_OK;
}

static td_code save_store(td_daemon *daemon, td_error *error) {
  td_store *store = daemon->service.store;
  uint64_t size = td_store_unsaved_size(store);
  if (size > 0)
    td_log(&daemon->logger, TD_LOG_INFO, "saving the CPU bundles: %s", td_format_size(size).text);
  td_long_step step;
  td_long_step_begin(&step, "Saving the CPU bundles");
  td_code code = td_store_save(store, error);
  td_long_step_end(&step);
  return code;
}

static td_code open_functions(td_daemon *daemon, td_error *error) {
  td_service *service = &daemon->service;
  td_runtime runtime = {daemon->registry, NULL, td_pool_allocator(service->pool)};
  td_executor_options options = {
      .struct_size = sizeof options, .registry = runtime.registry, .allocator = runtime.allocator};
  TD_TRY(td_executor_create(&options, &daemon->executor, error));
  runtime.executor = daemon->executor;
  td_long_step step;
  td_long_step_begin(&step, "Restoring the functions");
  td_code code = td_functions_create(runtime, service->store, &service->functions, error);
  td_long_step_end(&step);
  return code;
}

static td_code fill_environment(td_daemon *daemon, td_error *error) {
  td_environment *environment = &daemon->environment;
  if (td_is_empty(daemon->config.checkpoint_dir)) return TD_OK;
  environment->checkpoint_dir = daemon->checkpoint_dir.text;
  return td_confined_root(daemon->config.checkpoint_dir, &daemon->checkpoint_dir, error);
}

static td_code serve(td_daemon *daemon, td_error *error) {
  TD_TRY(fill_environment(daemon, error));
  // Signals stay blocked until the server can handle them.
  td_hold_signals(true);
  TD_TRY(open_store(daemon, error));
  td_code code = open_functions(daemon, error);
  if (code == TD_OK) code = td_gate_attach(&daemon->gate, &daemon->service, error);
  if (code == TD_OK) code = td_pullers_init(&daemon->pullers, &daemon->service, error);
  if (code == TD_OK)
    code = td_following_create(&daemon->service, &daemon->service.following, error);
  if (code == TD_OK) code = td_server_run(daemon, error);
  if (daemon->service.following) td_following_stop(daemon->service.following);
  // The save comes first, since a cancelled kernel may take long to end.
  td_error cause;
  td_code saved = save_store(daemon, code ? &cause : error);
  if (code && saved) td_log(&daemon->logger, TD_LOG_ERROR, "%s", cause.message);
  td_functions_destroy(daemon->service.functions);
  td_contexts_clear(&daemon->contexts);
  // The executor waits here for the calls that were cancelled.
  td_executor_destroy(daemon->executor);
  td_pullers_fini(&daemon->pullers);
  td_following_destroy(daemon->service.following);
  td_gate_detach(&daemon->gate);
  td_store_destroy(daemon->service.store);
  td_pool_set_reclaimer(daemon->service.pool, NULL, NULL);
  td_pool_set_evictor(daemon->service.pool, NULL, NULL);
  return code ? code : saved;
}

static void warn(void *logger, const char *text) {
  td_log_rationed(logger, TD_LOG_WARNING, "%s", text);
}

static td_code serve_from_pool(td_daemon *daemon, td_error *error) {
  const td_config *config = &daemon->config;
  td_pool *pool;
  TD_TRY(td_pool_create(config->memory_limit, &pool, error));
  size_t meters_size = config->threads * sizeof(td_meter);
  daemon->metrics = (td_metrics){.started = td_steady_now(),
                                 .connection_limit = config->max_connections,
                                 .meters = td_allocate_zeroed(NULL, meters_size, error),
                                 .meter_count = config->threads};
  daemon->service = (td_service){.pool = pool,
                                 .metrics = &daemon->metrics,
                                 .contexts = &daemon->contexts,
                                 .extension = &td_runtime_extension,
                                 .environment = &daemon->environment,
                                 .stall_timeout = config->stall_timeout,
                                 .order_timeout = config->order_timeout,
                                 .audit.name_peer = td_connection_name,
                                 .warn = warn,
                                 .logger = &daemon->logger};
  td_contexts_init(&daemon->contexts, td_pool_allocator(pool));
  td_code code = daemon->metrics.meters ? serve(daemon, error) : TD_RESOURCE_EXHAUSTED;
  // No leak checker can see into the pool.
  if (code == TD_OK && td_pool_used(pool) > 0)
    code = td_fail(error, TD_INTERNAL, "%zu bytes of the pool were leaked", td_pool_used(pool));
  td_deallocate(NULL, daemon->metrics.meters, meters_size);
  td_pool_destroy(pool);
  return code;
}

static td_code run(td_daemon *daemon, int argc, char **argv, td_error *error) {
  const td_config *config = &daemon->config;
  TD_TRY(td_config_init(&daemon->config, argc, argv, error));
  if (config->help) td_config_print_help(stdout);
  if (config->version) puts("tensord " TD_VERSION);
  if (config->help || config->version) return TD_OK;

  daemon->logger.level = td_config_level(config);
  TD_TRY(find_endpoints(daemon, error));
  TD_TRY(td_gate_load(&daemon->gate, config, daemon->endpoints, daemon->endpoint_count,
                      &daemon->logger, error));
  TD_TRY(td_follow_check_config(config, error));
  TD_TRY(td_registry_create(&daemon->registry, error));
  for (size_t i = 0; i < config->plugins.count; i++)
    TD_TRY(td_registry_load_plugin(daemon->registry, config->plugins.items[i], error));
  if (!config->check_config) return serve_from_pool(daemon, error);
  puts("The settings are good.");
  return TD_OK;
}

int main(int argc, char **argv) {
  static td_daemon daemon;
  prepare_process();
  td_logger_init(&daemon.logger);
  td_gate_init(&daemon.gate, &daemon.logger);
  td_socket_connector_init(&daemon.connector);
  td_error error;
  td_code code = run(&daemon, argc, argv, &error);
  if (code) td_log(&daemon.logger, TD_LOG_ERROR, "%s", error.message);
  td_registry_destroy(daemon.registry);
  td_gate_fini(&daemon.gate);
  td_config_fini(&daemon.config);
  return code == TD_OK ? EXIT_SUCCESS : code == TD_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
}
