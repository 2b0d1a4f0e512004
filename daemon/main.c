#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "daemon/log.h"
#include "daemon/server.h"

enum { EXIT_USAGE = 2 };

static void prepare_process(void) {
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);
  // A socket or a bundle's file must never get the number of a standard stream that was closed.
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  td_raise_file_limit();
}

static void log_notice(void *context, const char *message) {
  (void)context;
  td_log(TD_LOG_WARNING, "%s", message);
}

static td_code serve(const td_config *config, td_pool *pool, td_error *error) {
  td_store_options options = {.struct_size = sizeof options,
                              .pool = pool,
                              .job = config->job,
                              .task = (unsigned)config->task,
                              .cpu_devices = (unsigned)config->cpu_devices,
                              .shm_dir = config->shm_dir,
                              .state_dir = config->state_dir,
                              .shm_limit = config->shm_limit,
                              .disk_limit = config->disk_limit,
                              .gpu_limit = config->gpu_limit,
                              .use_gpus = !config->no_gpu,
                              .on_notice = log_notice};
  td_service service = {.pool = pool};
  // From here until the save, what was restored is in memory alone, so a signal must wait.
  td_hold_stop_signals(true);
  TD_TRY(td_store_create(&options, &service.store, error));
  td_code code = td_server_run(config, &service, error);
  td_error cause;
  td_code saved = td_store_save(service.store, code ? &cause : error);
  if (code && saved) td_log(TD_LOG_ERROR, "%s", cause.message);
  td_store_destroy(service.store);
  return code ? code : saved;
}

static td_code run(const td_config *config, td_error *error) {
  td_pool *pool;
  TD_TRY(td_pool_create(config->memory_limit, &pool, error));
  td_code code = serve(config, pool, error);
  // No leak checker can see into the pool.
  if (code == TD_OK && td_pool_used(pool) > 0)
    code = td_fail(error, TD_INTERNAL, "%zu bytes of the pool were leaked", td_pool_used(pool));
  td_pool_destroy(pool);
  return code;
}

int main(int argc, char **argv) {
  td_config config;
  td_error error;
  if (td_config_parse(argc, argv, &config, &error) != TD_OK) {
    td_log(TD_LOG_ERROR, "%s (see tensord --help)", error.message);
    return EXIT_USAGE;
  }
  if (config.help) td_config_print_help(stdout);
  if (config.version) puts("tensord " TD_VERSION);
  if (config.help || config.version) return EXIT_SUCCESS;

  prepare_process();
  td_code code = run(&config, &error);
  if (code == TD_OK) return EXIT_SUCCESS;
  td_log(TD_LOG_ERROR, "%s", error.message);
  return code == TD_INVALID_ARGUMENT ? EXIT_USAGE : EXIT_FAILURE;
}
