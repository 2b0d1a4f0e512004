// What the command line and the configuration file ask for.
#ifndef TD_DAEMON_CONFIG_CONFIG_H
#define TD_DAEMON_CONFIG_CONFIG_H

#include "base/flags.h"
#include "base/memory/arena.h"
#include "daemon/log.h"

enum { TD_MAX_THREADS = 64 };

typedef struct td_config {
  td_flag_list listen;
  const char *socket_mode;
  const char *socket_group;
  td_flag_list allow;
  const char *tokens;
  const char *audit_log;
  const char *tls_cert;
  const char *tls_key;
  const char *tls_client_ca;

  td_flag_list follow;
  td_flag_list follow_prefix;
  const char *follow_device;
  const char *advertise;
  const char *follow_token_file;
  const char *follow_tls_ca;
  const char *follow_tls_cert;
  const char *follow_tls_key;

  uint64_t memory_limit;
  uint64_t cpu_devices;
  const char *shm_dir;
  const char *state_dir;
  uint64_t shm_limit;
  uint64_t disk_limit;
  uint64_t gpu_limit;
  bool no_gpu;
  td_flag_list plugins;
  const char *checkpoint_dir;
  const char *job;
  uint64_t task;

  uint64_t threads;
  uint64_t max_connections;
  uint64_t handshake_timeout;
  uint64_t stall_timeout;
  uint64_t order_timeout;
  uint64_t stop_timeout;
  const char *log_level;

  // The settings from here on come only from the command line.
  const char *file;
  bool check_config;
  bool help;
  bool version;

  int argc;
  char **argv;
  td_arena arena;
} td_config;

// Reads the flags and the file that they name, and fills in the defaults. Call td_config_fini even
// if this fails.
TD_MUST_USE td_code td_config_init(td_config *config, int argc, char **argv, td_error *error);
void td_config_fini(td_config *config);

td_level td_config_level(const td_config *config);

// Warns of each setting that has changed but that a reload does not apply.
void td_config_log_unapplied(const td_config *running, const td_config *fresh, td_logger *logger);

void td_config_print_help(FILE *stream);

#endif
