// A daemon with 1,000 tokens beside one with none. They take turns, so that all see the same
// machine.
#include <err.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "client/cli/workload.h"
#include "tests/bench/bench.h"

enum { TOKENS = 1000, TURNS = 3, MILLISECONDS = 100 };

#define TOKEN "0123456789abcdef0123456789abcdef"

// Each line has a name, two prefixes and a quota, but the client's own has no quota in the first
// daemon that has tokens.
enum setup { NO_TOKENS, PREFIXES, PREFIXES_AND_QUOTA, SETUPS };

static const struct row {
  const char *title;
  td_workload workload; // With no size, a connection is made for each status request.
} rows[] = {
    {"send 1 KiB, one at a time", {TD_SEND, TD_KIB, 1, NULL}},
    {"send 1 KiB, 64 in flight", {TD_SEND, TD_KIB, 64, NULL}},
    {"fetch 1 KiB", {TD_FETCH, TD_KIB, 1, NULL}},
    {"send 1 MiB", {TD_SEND, TD_MIB, 1, NULL}},
    {"connect, and ask for the status", {0}},
};

static td_test_daemon start(enum setup setup) {
  if (setup == NO_TOKENS) return td_test_daemon_start(NULL);
  char path[] = "/tmp/tensord-tokens-XXXXXX";
  int fd = mkstemp(path);
  if (fd < 0) err(EXIT_FAILURE, "cannot make a file for the tokens");
  for (int i = 1; i < TOKENS; i++)
    dprintf(fd,
            "read-write " TOKEN "%d name=team-%d prefix=team-%d/ read-prefix=shared/ quota=4G\n", i,
            i, i);
  dprintf(fd, "read-write " TOKEN " name=bench prefix=bench- read-prefix=shared/%s\n",
          setup == PREFIXES_AND_QUOTA ? " quota=4G" : "");
  close(fd);
  td_test_daemon daemon = td_test_daemon_start((const char *[]){"--tokens", path, NULL});
  unlink(path);
  return daemon;
}

static td_client *connect_as(const td_test_daemon *daemon, enum setup setup) {
  td_client_options options = {.struct_size = sizeof options,
                               .address = daemon->address,
                               .token = setup == NO_TOKENS ? NULL : TOKEN};
  td_client *client;
  td_error error;
  check(td_client_connect(&options, &client, &error), &error);
  return client;
}

static double connection_rate(const td_test_daemon *daemon, enum setup setup) {
  enum { CONNECTIONS = 200 };
  uint64_t started = td_steady_now();
  for (int i = 0; i < CONNECTIONS; i++) {
    td_client *client = connect_as(daemon, setup);
    td_daemon_status *status;
    td_error error;
    check(td_client_status(client, &status, &error), &error);
    td_daemon_status_free(status);
    td_client_close(client);
  }
  return CONNECTIONS * 1e6 / (double)(td_steady_now() - started);
}

static double rate(const td_test_daemon *daemon, enum setup setup, const struct row *row) {
  if (row->workload.size == 0) return connection_rate(daemon, setup);
  td_client *client = connect_as(daemon, setup);
  td_error error;
  double per_second = 0;
  check(td_workload_run(client, &row->workload, MILLISECONDS, &per_second, &error), &error);
  td_client_close(client);
  return per_second;
}

static void measure(const td_test_daemon daemons[SETUPS], const struct row *row) {
  double rates[SETUPS][PAIRS] = {0};
  double shares[SETUPS][PAIRS];
  for (int i = 0; i < PAIRS; i++) {
    for (int turn = 0; turn < TURNS * SETUPS; turn++) {
      enum setup setup = (enum setup)((turn + turn / SETUPS) % SETUPS); // Each goes first once.
      rates[setup][i] += rate(&daemons[setup], setup, row) / TURNS;
    }
    for (enum setup setup = 0; setup < SETUPS; setup++)
      shares[setup][i] = 100 * rates[setup][i] / rates[NO_TOKENS][i];
  }
  printf("| %-32s | %7.1f k/s |", row->title, median(rates[NO_TOKENS]) / 1000);
  for (enum setup setup = PREFIXES; setup < SETUPS; setup++) {
    double share = median(shares[setup]);
    printf(" %3.0f%% (%.0f to %.0f%%) |", share, shares[setup][0], shares[setup][PAIRS - 1]);
  }
  putchar('\n');
}

void bench_tokens(void) {
  puts("| | No tokens | 1,000 tokens | And a quota to keep to |\n|---|--:|--:|--:|");
  td_test_daemon daemons[SETUPS];
  for (enum setup setup = 0; setup < SETUPS; setup++)
    daemons[setup] = start(setup);
  for (size_t i = 0; i < TD_COUNT_OF(rows); i++)
    measure(daemons, &rows[i]);
  for (enum setup setup = 0; setup < SETUPS; setup++)
    td_test_daemon_stop(&daemons[setup]);
}
