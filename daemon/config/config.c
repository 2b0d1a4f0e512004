#include "daemon/config/config.h"

#include <errno.h>
#include <stddef.h>
#include <unistd.h>

#include "base/address.h"
#include "base/file.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "daemon/access/network.h"
#include "daemon/config/file.h"
#include "daemon/listen/socket.h"
#include "device/devices.h"
#include "tensor/names.h"

#define SYSTEM_FILE "/etc/tensord/tensord.conf"

enum { MOST_DEFAULT_THREADS = 8, MOST_DEFAULT_CONNECTIONS = 16384, SECOND = 1000 };

static td_code check_address(const char *value, td_error *error) {
  return td_address_parse(value, &(td_address){0}, error);
}

static td_code check_mode(const char *value, td_error *error) {
  return td_mode_parse(value, &(mode_t){0}, error);
}

static td_code check_group(const char *value, td_error *error) {
  return td_group_parse(value, &(gid_t){0}, error);
}

static td_code check_network(const char *value, td_error *error) {
  return td_network_parse(value, &(td_network){0}, error);
}

static td_code check_prefix(const char *value, td_error *error) {
  return *value ? td_check_bundle_name(value, error) : TD_OK;
}

static td_code check_level(const char *value, td_error *error) {
  return td_level_parse(value, &(td_level){0}, error);
}

static td_code check_file(const char *value, td_error *error) {
  if (access(value, R_OK) == 0) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "cannot read %s: %s", td_quote(value).text,
                 strerror(errno));
}

#define FIELD(name) .offset = offsetof(td_config, name)

static const td_flag settings[] = {
    {"listen", 0, TD_FLAG_LIST, "ADDR",
     "HOST:PORT, [V6]:PORT, tls:HOST:PORT or unix:PATH; may be repeated (" TD_DEFAULT_ADDRESS ")",
     FIELD(listen), .check = check_address},
    {"socket-mode", 0, TD_FLAG_TEXT, "MODE", "of a Unix socket, such as 660 (600)",
     FIELD(socket_mode), .check = check_mode},
    {"socket-group", 0, TD_FLAG_TEXT, "GROUP", "of a Unix socket (the daemon's)",
     FIELD(socket_group), .check = check_group},
    {"allow", 0, TD_FLAG_LIST, "CIDR",
     "give this network full rights, even in cleartext; may be repeated", FIELD(allow),
     .check = check_network},
    {"tokens", 0, TD_FLAG_TEXT, "FILE", "admit peers by the tokens in this file", FIELD(tokens),
     .check = check_file},
    {"audit-log", 0, TD_FLAG_TEXT, "FILE", "append a line for each change to this file",
     FIELD(audit_log)},
    {"tls-cert", 0, TD_FLAG_TEXT, "FILE", "offer TLS, with this chain of certificates",
     FIELD(tls_cert), .check = check_file},
    {"tls-key", 0, TD_FLAG_TEXT, "FILE", "its private key", FIELD(tls_key), .check = check_file},
    {"tls-client-ca", 0, TD_FLAG_TEXT, "FILE", "admit peers by certificates from these authorities",
     FIELD(tls_client_ca), .check = check_file},
    {"follow", 0, TD_FLAG_LIST, "ADDR", "keep a copy of that daemon's bundles; may be repeated",
     FIELD(follow), .check = check_address},
    {"follow-prefix", 0, TD_FLAG_LIST, "PREFIX",
     "follow only the names that start so; may be repeated", FIELD(follow_prefix),
     .check = check_prefix},
    {"follow-device", 0, TD_FLAG_TEXT, "DEVICE", "keep the copies here (where the origin has them)",
     FIELD(follow_device)},
    {"advertise", 0, TD_FLAG_TEXT, "ADDR", "offer to relay to other followers, at this address",
     FIELD(advertise), .check = check_address},
    {"follow-token-file", 0, TD_FLAG_TEXT, "FILE",
     "present the token in this file to sources and relays", FIELD(follow_token_file),
     .check = check_file},
    {"follow-tls-ca", 0, TD_FLAG_TEXT, "FILE", "trust these authorities for sources and relays",
     FIELD(follow_tls_ca), .check = check_file},
    {"follow-tls-cert", 0, TD_FLAG_TEXT, "FILE", "present this certificate to them",
     FIELD(follow_tls_cert), .check = check_file},
    {"follow-tls-key", 0, TD_FLAG_TEXT, "FILE", "its private key", FIELD(follow_tls_key),
     .check = check_file},
    {"memory-limit", 0, TD_FLAG_SIZE, "SIZE",
     "the most memory to use, such as 4G (half of the machine's or cgroup's)", FIELD(memory_limit),
     .least = TD_MIB},
    {"cpu-devices", 0, TD_FLAG_COUNT, "N", "offer CPU:0 to CPU:N-1 (1)", FIELD(cpu_devices),
     .least = 1, .most = TD_MAX_CPU_DEVICES},
    {"shm-dir", 0, TD_FLAG_TEXT, "DIR", "offer SHM:0, in this folder on a tmpfs", FIELD(shm_dir)},
    {"shm-limit", 0, TD_FLAG_SIZE, "SIZE",
     "the most to keep on it (a quarter of the machine's memory)", FIELD(shm_limit), .least = 1},
    {"state-dir", 0, TD_FLAG_TEXT, "DIR", "offer DISK:0, and keep CPU bundles over a clean restart",
     FIELD(state_dir)},
    {"disk-limit", 0, TD_FLAG_SIZE, "SIZE", "the most to keep on it (the size of the file system)",
     FIELD(disk_limit), .least = 1},
    {"gpu-limit", 0, TD_FLAG_SIZE, "SIZE", "the most to keep on each GPU (all its memory)",
     FIELD(gpu_limit), .least = 1},
    {"no-gpu", 0, TD_FLAG_SWITCH, NULL, "do not load the NVIDIA driver", FIELD(no_gpu)},
    {"plugin", 0, TD_FLAG_LIST, "FILE",
     "load ops and kernels from this shared object; may be repeated", FIELD(plugins),
     .check = check_file},
    {"checkpoint-dir", 0, TD_FLAG_TEXT, "DIR",
     "let TensorFlow save and restore checkpoints inside this folder", FIELD(checkpoint_dir)},
    {"job", 0, TD_FLAG_TEXT, "NAME", "the job in the devices' full names (worker)", FIELD(job),
     .check = td_check_job_name},
    {"task", 0, TD_FLAG_COUNT, "N", "the task in the devices' full names (0)", FIELD(task),
     .most = INT32_MAX},
    {"threads", 0, TD_FLAG_COUNT, "N", "event loops (one for each core, up to 8)", FIELD(threads),
     .least = 1, .most = TD_MAX_THREADS},
    {"max-connections", 0, TD_FLAG_COUNT, "N",
     "the most peers to admit at once (16384, or 3/4 of the limit on open files)",
     FIELD(max_connections), .least = 1},
    {"handshake-timeout", 0, TD_FLAG_DURATION, "TIME",
     "drop a peer that takes longer to finish TLS and be admitted (10s)", FIELD(handshake_timeout),
     .least = 1},
    {"stall-timeout", 0, TD_FLAG_DURATION, "TIME",
     "drop a peer that stops this long inside a request or a reply (30s)", FIELD(stall_timeout),
     .least = 1},
    {"order-timeout", 0, TD_FLAG_DURATION, "TIME",
     "how long a TensorFlow function waits for an earlier op that may be on its way (1s)",
     FIELD(order_timeout), .least = 1},
    {"stop-timeout", 0, TD_FLAG_DURATION, "TIME",
     "how long a stop may take to finish requests and then save (5s)", FIELD(stop_timeout)},
    {"log-level", 0, TD_FLAG_TEXT, "LEVEL", "error, warning, info or debug (info)",
     FIELD(log_level), .check = check_level},
    {0},
};

static const char *const reloaded[] = {"allow",         "tokens",          "audit-log",
                                       "tls-cert",      "tls-key",         "tls-client-ca",
                                       "log-level",     "follow",          "follow-prefix",
                                       "follow-device", "advertise",       "follow-token-file",
                                       "follow-tls-ca", "follow-tls-cert", "follow-tls-key"};

static const td_flag commands[] = {
    {"config", 0, TD_FLAG_TEXT, "FILE", "read settings from this file; flags win over it",
     FIELD(file)},
    {"check-config", 0, TD_FLAG_SWITCH, NULL, "check the settings, and exit", FIELD(check_config)},
    {"help", 'h', TD_FLAG_SWITCH, NULL, "show this help", FIELD(help)},
    {"version", 0, TD_FLAG_SWITCH, NULL, "show the version", FIELD(version)},
    {0},
};

static td_code parse_flags(td_config *config, int argc, char **argv, td_error *error) {
  int operand;
  td_code code = td_flags_parse((const td_flag *[]){settings, commands, NULL}, TD_FLAGS_ANYWHERE,
                                argc, argv, config, &operand, error);
  if (code == TD_OK && config->check_config && !config->file && (operand < argc || argc == 2))
    config->file = operand < argc ? argv[operand++] : SYSTEM_FILE;
  if (code == TD_OK && operand < argc)
    code =
        td_fail(error, TD_INVALID_ARGUMENT, "unexpected argument %s", td_quote(argv[operand]).text);
  if (code == TD_OK) return TD_OK;
  td_error cause = *error;
  return td_fail(error, code, "%s (see tensord --help)", cause.message);
}

static void *field_of(const td_config *config, const td_flag *flag) {
  return (char *)config + flag->offset;
}

td_code td_config_init(td_config *config, int argc, char **argv, td_error *error) {
  *config =
      (td_config){.memory_limit = td_machine_memory() / 2,
                  .threads = td_min(td_machine_cores(), MOST_DEFAULT_THREADS),
                  .max_connections = td_min(td_file_limit() / 4 * 3, MOST_DEFAULT_CONNECTIONS),
                  .handshake_timeout = 10 * SECOND,
                  .stall_timeout = 30 * SECOND,
                  .order_timeout = SECOND,
                  .stop_timeout = 5 * SECOND,
                  .log_level = "info",
                  .argc = argc,
                  .argv = argv};
  td_config given = {0};
  TD_TRY(parse_flags(&given, argc, argv, error));
  if (given.file) TD_TRY(td_config_file_read(given.file, settings, config, &config->arena, error));
  // A list on the command line replaces the file's.
  for (const td_flag *flag = settings; flag->name; flag++) {
    if (flag->kind == TD_FLAG_LIST && ((td_flag_list *)field_of(&given, flag))->count > 0)
      ((td_flag_list *)field_of(config, flag))->count = 0;
  }
  return parse_flags(config, argc, argv, error);
}

void td_config_fini(td_config *config) {
  td_arena_fini(&config->arena);
}

td_level td_config_level(const td_config *config) {
  td_level level;
  return td_level_parse(config->log_level, &level, NULL) ? TD_LOG_INFO : level;
}

void td_config_log_unapplied(const td_config *running, const td_config *fresh, td_logger *logger) {
  for (const td_flag *flag = settings; flag->name; flag++) {
    bool is_applied = td_flag_is_same(flag, running, fresh);
    for (size_t i = 0; i < TD_COUNT_OF(reloaded); i++)
      is_applied |= strcmp(flag->name, reloaded[i]) == 0;
    if (!is_applied) td_log(logger, TD_LOG_WARNING, "the new %s needs a restart", flag->name);
  }
}

void td_config_print_help(FILE *stream) {
  fputs(
      "Usage: tensord [FLAG]...\n"
      "       tensord --check-config [FILE]\n\n"
      "Holds tensors for other processes. Use tensorctl to send and fetch them.\n"
      "SIGTERM or SIGINT stops it. SIGHUP has it reread who is admitted, whom it follows, and the\n"
      "log level.\n"
      "With no other argument, --check-config reads " SYSTEM_FILE ".\n\n"
      "Flags, with their defaults:\n",
      stream);
  td_flags_print(settings, stream);
  td_flags_print(commands, stream);
}
