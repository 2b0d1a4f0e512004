// What the command line asks for.
#ifndef TD_DAEMON_CONFIG_H
#define TD_DAEMON_CONFIG_H

#include "base/flags.h"

enum { TD_MAX_THREADS = 64 };

typedef struct td_config {
  td_flag_list listen;
  uint64_t memory_limit;
  uint64_t cpu_devices;
  uint64_t threads;
  const char *job;
  uint64_t task;
  uint64_t stall_timeout;
  const char *shm_dir;
  const char *state_dir;
  uint64_t shm_limit;
  uint64_t disk_limit;
  uint64_t gpu_limit;
  bool no_gpu;
  bool help;
  bool version;
} td_config;

// Fills in the defaults too.
TD_MUST_USE td_code td_config_parse(int argc, char **argv, td_config *out_config, td_error *error);

void td_config_print_help(FILE *stream);

#endif
