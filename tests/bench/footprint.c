// What the daemon costs when it does nothing.
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "client/cli/workload.h"
#include "tests/bench/bench.h"

enum { POLL_MICROSECONDS = 100000, MOST_POLLS = 600 };

double resident_mib(const td_test_daemon *daemon) {
  char text[128];
  snprintf(text, sizeof text, "/proc/%d/statm", daemon->pid);
  FILE *file = fopen(text, "re");
  if (!file || !fgets(text, sizeof text, file)) err(EXIT_FAILURE, "statm");
  fclose(file);
  return strtod(strchr(text, ' '), NULL) * (double)sysconf(_SC_PAGESIZE) / TD_MIB;
}

static bool ignore_device(void *context, const td_device_info *info) {
  (void)context;
  (void)info;
  return true;
}

static void measure_start(double *out_milliseconds, double *out_mib) {
  uint64_t started = td_steady_now();
  td_test_daemon daemon = td_test_daemon_start(NULL);
  td_client *client = td_test_daemon_connect(&daemon);
  td_error error;
  check(td_client_devices(client, ignore_device, NULL, &error), &error);
  *out_milliseconds = (double)(td_steady_now() - started) / 1e3;
  *out_mib = resident_mib(&daemon);
  td_client_close(client);
  td_test_daemon_stop(&daemon);
}

static double seconds_to_give_back(void) {
  td_test_daemon daemon = td_test_daemon_start(NULL);
  td_client *client = td_test_daemon_connect(&daemon);
  double idle = resident_mib(&daemon);
  td_error error;
  double rate;
  check(td_workload_run(client, &(td_workload){TD_SEND, 512 * TD_MIB, 1, NULL}, 1, &rate, &error),
        &error);
  uint64_t removed = td_steady_now();
  for (int i = 0; i < MOST_POLLS && resident_mib(&daemon) > idle + 1; i++)
    usleep(POLL_MICROSECONDS);
  double seconds = (double)(td_steady_now() - removed) / 1e6;
  td_client_close(client);
  td_test_daemon_stop(&daemon);
  return seconds;
}

void bench_footprint(void) {
  double milliseconds[PAIRS];
  double mib[PAIRS];
  for (int i = 0; i < PAIRS; i++)
    measure_start(&milliseconds[i], &mib[i]);
  puts("| Footprint | |\n|---|--:|");
  printf("| from exec to the first reply | %.1f ms |\n", median(milliseconds));
  printf("| resident when idle | %.1f MiB |\n", median(mib));
  printf("| from removing 512 MiB until the system has it back | %.1f s |\n",
         seconds_to_give_back());
}
