#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "daemon/log.h"
#include "daemon/server.h"

enum { EXIT_USAGE = 2 };

static void prepare_process(void) {
  signal(SIGPIPE, SIG_IGN);
  struct rlimit files;
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

static td_code serve(const td_config *config, td_pool *pool, td_error *error) {
  td_store_options options = {.struct_size = sizeof options,
                              .pool = pool,
                              .job = config->job,
                              .task = (unsigned)config->task,
                              .cpu_devices = (unsigned)config->cpu_devices};
  td_service service = {.pool = pool};
  TD_TRY(td_store_create(&options, &service.store, error));
  td_code code = td_server_run(config, &service, error);
  td_store_destroy(service.store);
  return code;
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
