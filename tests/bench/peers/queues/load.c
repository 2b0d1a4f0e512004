// Usage: PROGRAM HOST PORT SERVER_PID SIZE BATCH WINDOW MILLISECONDS
//
// Runs four producers and four consumers on one queue, each on a thread. It prints the seconds, and
// the CPU time of both sides, that an item took. Redis cannot make a producer wait, so this program
// holds the producers of both servers back, to the same window. It checks that each item arrives
// once, and in a first, untimed run also all of its bytes.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "base/units.h"
#include "tests/bench/peers/check.h"
#include "tests/bench/peers/peer.h"
#include "tests/bench/peers/queues/peer.h"

enum { PRODUCERS = 4, CONSUMERS = 4 };

// An item starts with a random key. The sums of the keys show whether the same items came out.
struct worker {
  void *client;
  uint8_t *items;
  pthread_t thread;
  uint64_t key;
  uint64_t sum;
};

static struct {
  struct load load;
  struct worker workers[PRODUCERS + CONSUMERS];
  const uint8_t *content;
  bool checks_bytes;
  uint64_t deadline;
  sem_t room; // In batches.
  _Atomic uint64_t pushed;
  _Atomic uint64_t popped;
  _Atomic unsigned producers_left;
  _Atomic uint64_t last_pop; // When the last item came.
} run;

static void *produce(void *worker) {
  struct worker *self = worker;
  while (td_steady_now() < run.deadline) {
    sem_wait(&run.room);
    for (size_t i = 0; i < run.load.batch; i++) {
      self->key = self->key * 6364136223846793005 + 1442695040888963407;
      self->sum += self->key;
      memcpy(self->items + i * run.load.size, &self->key, sizeof self->key);
    }
    run.pushed += run.load.batch;
    queue_peer.push(self->client, self->items);
  }
  run.producers_left--;
  return NULL;
}

static void take_item(void *worker, const uint8_t *data) {
  uint64_t key;
  memcpy(&key, data, sizeof key);
  ((struct worker *)worker)->sum -= key;
  if (run.checks_bytes &&
      memcmp(data + sizeof key, run.content + sizeof key, run.load.size - sizeof key) != 0)
    errx(EXIT_FAILURE, "the server gave back other bytes than it was sent");
  if (++run.popped % run.load.batch == 0) sem_post(&run.room);
}

// A pop that finds nothing has still confirmed the items before it.
static void *consume(void *worker) {
  struct worker *self = worker;
  for (;;) {
    if (queue_peer.pop(self->client, take_item, self) > 0)
      run.last_pop = td_steady_now();
    else if (run.producers_left == 0 && run.popped >= run.pushed)
      return NULL;
  }
}

// Returns how many microseconds it took.
static uint64_t run_for(uint64_t microseconds) {
  uint64_t started = td_steady_now();
  run.deadline = started + microseconds;
  run.pushed = run.popped = 0;
  run.producers_left = PRODUCERS;
  for (size_t i = 0; i < TD_COUNT_OF(run.workers); i++) {
    struct worker *worker = &run.workers[i];
    if (pthread_create(&worker->thread, NULL, i < PRODUCERS ? produce : consume, worker) != 0)
      errx(EXIT_FAILURE, "cannot start a thread");
  }
  uint64_t sum = 0;
  for (size_t i = 0; i < TD_COUNT_OF(run.workers); i++) {
    pthread_join(run.workers[i].thread, NULL);
    sum += run.workers[i].sum;
  }
  if (sum != 0 || run.popped != run.pushed || run.popped == 0)
    errx(EXIT_FAILURE, "other items were popped than were pushed");
  if (queue_peer.count_unconfirmed(run.workers[0].client) > 0)
    errx(EXIT_FAILURE, "some items were not confirmed");
  return run.last_pop - started;
}

static void prepare(void) {
  const struct load *load = &run.load;
  uint8_t *content = map_memory(load->size);
  for (size_t i = 0; i < load->size; i++)
    content[i] = (uint8_t)(i * 131 + i / 251);
  run.content = content;
  sem_init(&run.room, 0, (unsigned)(load->window / load->batch));
  for (unsigned i = 0; i < TD_COUNT_OF(run.workers); i++) {
    struct worker *worker = &run.workers[i];
    *worker = (struct worker){queue_peer.connect(load, i), map_memory(load->batch * load->size),
                              .key = i};
    for (size_t k = 0; k < load->batch; k++)
      memcpy(worker->items + k * load->size, content, load->size);
  }
}

static uint64_t number(const char *text, uint64_t least, uint64_t most) {
  uint64_t value;
  CHECK(td_parse_count(text, least, most, &value, &error));
  return value;
}

static uint64_t processor_time(clockid_t server_clock) {
  return td_clock_microseconds(server_clock) + td_clock_microseconds(CLOCK_PROCESS_CPUTIME_ID);
}

int main(int argc, char **argv) {
  if (argc != 8) errx(EXIT_FAILURE, "see tests/bench/peers/queues/load.c for the arguments");
  run.load = (struct load){argv[1], (uint16_t)number(argv[2], 1, UINT16_MAX),
                           number(argv[4], 64, TD_GIB), .batch = number(argv[5], 1, MAX_BATCH)};
  run.load.window = number(argv[6], run.load.batch, 1 << 20);
  uint64_t duration = 1000 * number(argv[7], 1, INT32_MAX);
  clockid_t server_clock;
  if (clock_getcpuclockid((pid_t)number(argv[3], 1, INT32_MAX), &server_clock) != 0)
    errx(EXIT_FAILURE, "the server is gone");
  prepare();
  run.checks_bytes = true;
  run_for(duration / 4);
  run.checks_bytes = false;
  uint64_t processor = processor_time(server_clock);
  uint64_t elapsed = run_for(duration);
  processor = processor_time(server_clock) - processor;
  printf("each %g\nprocessor %g\n", 1e-6 * (double)elapsed / (double)run.popped,
         1e-6 * (double)processor / (double)run.popped);
  return EXIT_SUCCESS;
}
