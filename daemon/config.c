#include "daemon/config.h"

#include <sched.h>
#include <stddef.h>

#include "base/address.h"
#include "base/error.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/text.h"
#include "device/devices.h"

enum { MOST_DEFAULT_THREADS = 8, DEFAULT_STALL_TIMEOUT = 30000 };

#define FIELD(name) .offset = offsetof(td_config, name)

static const td_flag flags[] = {
    {"listen", 0, TD_FLAG_LIST, "ADDR",
     "HOST:PORT, [V6]:PORT or unix:PATH; may be repeated (" TD_DEFAULT_ADDRESS ")", FIELD(listen)},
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
    {"threads", 0, TD_FLAG_COUNT, "N", "event loops (one for each core, up to 8)", FIELD(threads),
     .least = 1, .most = TD_MAX_THREADS},
    {"job", 0, TD_FLAG_TEXT, "NAME", "the job in the devices' full names (worker)", FIELD(job)},
    {"task", 0, TD_FLAG_COUNT, "N", "the task in the devices' full names (0)", FIELD(task),
     .most = INT32_MAX},
    {"stall-timeout", 0, TD_FLAG_DURATION, "TIME",
     "drop a peer that stops this long inside a request or a reply (30s)", FIELD(stall_timeout),
     .least = 1},
    {"help", 'h', TD_FLAG_SWITCH, NULL, "show this help", FIELD(help)},
    {"version", 0, TD_FLAG_SWITCH, NULL, "show the version", FIELD(version)},
    {0},
};

static uint64_t default_threads(void) {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) != 0) return MOST_DEFAULT_THREADS;
  return td_min((uint64_t)CPU_COUNT(&cores), MOST_DEFAULT_THREADS);
}

td_code td_config_parse(int argc, char **argv, td_config *out_config, td_error *error) {
  *out_config = (td_config){.memory_limit = td_machine_memory() / 2,
                            .threads = default_threads(),
                            .stall_timeout = DEFAULT_STALL_TIMEOUT};
  int first_operand;
  TD_TRY(td_flags_parse((const td_flag *[]){flags, NULL}, TD_FLAGS_ANYWHERE, argc, argv, out_config,
                        &first_operand, error));
  if (first_operand < argc)
    return td_fail(error, TD_INVALID_ARGUMENT, "unexpected argument %s",
                   td_quote(argv[first_operand]).text);
  td_flag_list *listen = &out_config->listen;
  if (listen->count == 0) listen->items[listen->count++] = TD_DEFAULT_ADDRESS;
  return TD_OK;
}

void td_config_print_help(FILE *stream) {
  fputs("Usage: tensord [FLAG]...\n\n"
        "Holds tensors for other processes. Use tensorctl to send and fetch them.\n"
        "It listens on loopback and Unix sockets only, and stops on SIGTERM or SIGINT.\n\n"
        "Flags, with their defaults:\n",
        stream);
  td_flags_print(flags, stream);
}
