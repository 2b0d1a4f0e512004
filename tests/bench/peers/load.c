// Usage: PROGRAM serve PORT
//        PROGRAM SCENARIO HOST PORT SERVER_PID SIZE CONNECTIONS MILLISECONDS
//
// Runs one scenario, and prints a name and a number on each line. Times are in seconds. Each
// connection has a thread, and each checks what it fetches before it is timed.
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "base/numbers.h"
#include "base/units.h"
#include "tests/bench/peers/check.h"
#include "tests/bench/peers/work.h"

// A replace needs room for two versions, and a server's steady state is to have had both.
enum { WARM_UP_SENDS = 2, SMALL_SIZE = 1 << 10 };
static const double PROBE_INTERVAL = 1e-3;

struct connection;
typedef void task(struct connection *self);

struct connection {
  void *client;
  struct bundle *bundle;
  uint8_t *buffer;
  pthread_t thread;
  task *task;
  td_bytes times; // An array of doubles, one for each timed op.
};

static struct {
  const char *host;
  uint16_t port;
  clockid_t server_clock;
  double duration;
  struct connection connections[MAX_CONNECTIONS];
  size_t count;
  pthread_barrier_t barrier;
  double deadline;
  _Atomic bool is_over;
} run;

static double seconds_on(clockid_t clock) {
  struct timespec time;
  if (clock_gettime(clock, &time) != 0) err(EXIT_FAILURE, "clock_gettime");
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double now(void) {
  return seconds_on(CLOCK_MONOTONIC);
}

// Returns the present time.
static double record(struct connection *self, double started) {
  double ended = now();
  CHECK(td_bytes_append(&self->times, &(double){ended - started}, sizeof(double), &error));
  return ended;
}

// What one connection does

static void send_once(struct connection *self) {
  peer.send(self->client, self->bundle);
  self->bundle->sends++;
}

static void fetch_once(struct connection *self) {
  peer.fetch(self->client, self->bundle, self->buffer, false);
}

static void fetch_and_compare(struct connection *self) {
  self->buffer = map_memory(self->bundle->size);
  peer.fetch(self->client, self->bundle, self->buffer, true);
  if (memcmp(self->buffer, self->bundle->tensors[0].data, self->bundle->size) != 0)
    errx(EXIT_FAILURE, "the server gave back other bytes than it was sent");
}

static void repeat(struct connection *self, task *op) {
  double time = now();
  do {
    op(self);
    time = record(self, time);
  } while (time < run.deadline);
}

static void send_repeatedly(struct connection *self) {
  repeat(self, send_once);
}

static void fetch_repeatedly(struct connection *self) {
  repeat(self, fetch_once);
}

static void relay_repeatedly(struct connection *self) {
  double time;
  do {
    send_once(self);
    time = now();
    fetch_once(self);
  } while (record(self, time) < run.deadline);
}

// The first connection sends, and then all the others fetch.
static void publish_once(struct connection *self) {
  bool is_publisher = self == run.connections;
  if (is_publisher) send_once(self);
  pthread_barrier_wait(&run.barrier);
  if (!is_publisher) fetch_once(self);
  pthread_barrier_wait(&run.barrier);
}

static void publish_repeatedly(struct connection *self) {
  for (double time = now(); !run.is_over; pthread_barrier_wait(&run.barrier)) {
    publish_once(self);
    if (self != run.connections) continue;
    time = record(self, time);
    run.is_over = time >= run.deadline;
  }
}

// A fetch that is held up delays those that were due meanwhile, and that counts against each.
static void probe_repeatedly(struct connection *self) {
  double due = now();
  do {
    double wait = due - now();
    if (wait > 0) {
      nanosleep(&(struct timespec){0, (long)(wait * 1e9)}, NULL);
      due = now();
    }
    fetch_once(self);
    record(self, due);
    due += PROBE_INTERVAL;
  } while (!run.is_over);
}

static void send_or_probe(struct connection *self) {
  if (self != run.connections) {
    probe_repeatedly(self);
    return;
  }
  send_repeatedly(self);
  self->times.size = 0;
  run.is_over = true;
}

// What they all do

static void *run_thread(void *connection) {
  struct connection *self = connection;
  pthread_barrier_wait(&run.barrier);
  self->task(self);
  return NULL;
}

// Returns how long it took.
static double on_all(task *each) {
  for (struct connection *self = run.connections + 1; self < run.connections + run.count; self++) {
    self->task = each;
    if (pthread_create(&self->thread, NULL, run_thread, self) != 0)
      errx(EXIT_FAILURE, "cannot start a thread");
  }
  double started = now();
  run.deadline = started + run.duration;
  run.connections->task = each;
  run_thread(run.connections);
  for (size_t i = 1; i < run.count; i++)
    pthread_join(run.connections[i].thread, NULL);
  return now() - started;
}

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double processor_time(void) {
  return seconds_on(run.server_clock) + seconds_on(CLOCK_PROCESS_CPUTIME_ID);
}

static void measure(const char *name, task *each) {
  double processor = processor_time();
  double elapsed = on_all(each);
  processor = processor_time() - processor;
  td_bytes all = {0};
  for (struct connection *self = run.connections; self < run.connections + run.count; self++) {
    CHECK(td_bytes_append(&all, self->times.data, self->times.size, &error));
    self->times.size = 0;
  }
  double *times = (double *)all.data;
  size_t count = all.size / sizeof *times;
  if (count == 0) errx(EXIT_FAILURE, "nothing was measured");
  qsort(times, count, sizeof *times, compare);
  printf("%s.each %g\n%s.processor %g\n%s.median %g\n%s.p99 %g\n", name, elapsed / (double)count,
         name, processor / (double)count, name, times[count / 2], name, times[count * 99 / 100]);
  td_bytes_fini(&all);
}

// The scenarios

static void connect_all(const struct bundle *model) {
  struct bundle *bundles = map_memory(run.count * sizeof *bundles);
  for (unsigned i = 0; i < run.count; i++) {
    bundles[i] = bundle_copy(model, i);
    run.connections[i].client = peer.connect(run.host, run.port);
    run.connections[i].bundle = &bundles[i];
  }
  printf("size %zu\n", model->size);
}

static void transfer(struct bundle bundle) {
  connect_all(&bundle);
  printf("first.each %g\n", on_all(send_once));
  for (int i = 1; i < WARM_UP_SENDS; i++)
    on_all(send_once);
  measure("send", send_repeatedly);
  on_all(fetch_and_compare);
  measure("fetch", fetch_repeatedly);
}

// Each version is fetched only once, and only that is timed.
static void relay(struct bundle bundle) {
  connect_all(&bundle);
  for (int i = 0; i < WARM_UP_SENDS; i++)
    on_all(send_once);
  on_all(fetch_and_compare);
  measure("relay", relay_repeatedly);
}

static void publish(struct bundle bundle) {
  connect_all(&bundle);
  for (size_t i = 1; i < run.count; i++)
    run.connections[i].bundle = run.connections->bundle;
  for (int i = 0; i < WARM_UP_SENDS; i++)
    send_once(run.connections);
  on_all(fetch_and_compare);
  measure("publish", publish_repeatedly);
}

// The first connection sends the large bundle, and the others fetch small ones.
static void intrude(struct bundle large) {
  struct bundle small = bundle_of_size(SMALL_SIZE);
  connect_all(&small);
  *run.connections->bundle = bundle_copy(&large, 0);
  for (int i = 0; i < WARM_UP_SENDS; i++)
    on_all(send_once);
  for (size_t i = 1; i < run.count; i++)
    fetch_and_compare(&run.connections[i]);
  measure("probe", send_or_probe);
}

static const struct scenario {
  const char *name;
  void (*run)(struct bundle bundle);
  struct bundle (*make_bundle)(size_t size);
} scenarios[] = {{"transfer", transfer, bundle_of_size},
                 {"model", transfer, bundle_of_model},
                 {"relay", relay, bundle_of_size},
                 {"publish", publish, bundle_of_size},
                 {"intrude", intrude, bundle_of_size}};

static uint64_t number(const char *text, uint64_t most) {
  uint64_t value;
  CHECK(td_parse_count(text, 1, most, &value, &error));
  return value;
}

int main(int argc, char **argv) {
  if (argc == 3 && peer.serve && strcmp(argv[1], "serve") == 0)
    peer.serve((uint16_t)number(argv[2], UINT16_MAX));
  const struct scenario *scenario = NULL;
  for (size_t i = 0; argc == 8 && i < TD_COUNT_OF(scenarios); i++) {
    if (strcmp(argv[1], scenarios[i].name) == 0) scenario = &scenarios[i];
  }
  if (!scenario) errx(EXIT_FAILURE, "see tests/bench/peers/load.c for the arguments");
  run.host = argv[2];
  run.port = (uint16_t)number(argv[3], UINT16_MAX);
  if (clock_getcpuclockid((pid_t)number(argv[4], INT32_MAX), &run.server_clock) != 0)
    errx(EXIT_FAILURE, "the server is gone");
  run.count = number(argv[6], MAX_CONNECTIONS);
  run.duration = 1e-3 * (double)number(argv[7], INT32_MAX);
  pthread_barrier_init(&run.barrier, NULL, (unsigned)run.count);
  scenario->run(scenario->make_bundle(number(argv[5], TD_GIB)));
  if (peer.tidy) peer.tidy(run.connections->client);
  return EXIT_SUCCESS;
}
