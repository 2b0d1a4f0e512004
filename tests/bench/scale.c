// What a million small bundles cost, and how lookups among them compare with those among a
// thousand.
#include "base/clock.h"
#include "base/numbers.h"
#include "tests/bench/bench.h"

enum { FEW = 1000, MANY = 1000000, DATA_SIZE = 16, WINDOW = 1000, LOOKUPS = 10000 };

struct name {
  char text[32];
};

static struct name name_of(uint64_t number) {
  struct name name;
  snprintf(name.text, sizeof name.text, "frame/%07u", (unsigned)number);
  return name;
}

static void fill(td_client *client, size_t count) {
  static const float data[DATA_SIZE / sizeof(float)];
  td_view view = {NULL, TD_FLOAT32, 1, (int64_t[]){TD_COUNT_OF(data)}, data, sizeof data};
  td_error error;
  for (size_t i = 0; i < count + WINDOW; i++) {
    struct name name = name_of(i);
    td_send send = {.struct_size = sizeof send, .name = name.text, .tensors = &view, .count = 1};
    if (i < count) check(td_client_post(client, &send, &error), &error);
    if (i >= WINDOW) check(td_client_collect(client, NULL, &error), &error);
  }
}

// Of a stat of a name chosen at random.
static double lookup_microseconds(td_client *client, size_t count, uint64_t *seed) {
  uint64_t started = td_steady_now();
  for (int i = 0; i < LOOKUPS; i++) {
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    struct name name = name_of((*seed >> 24) % count);
    td_bundle_info *info = NULL;
    td_error error;
    check(td_client_stat(client, &(td_fetch){.struct_size = sizeof(td_fetch), .name = name.text},
                         &info, &error),
          &error);
    td_bundle_info_free(info);
  }
  return (double)(td_steady_now() - started) / LOOKUPS;
}

void bench_scale(void) {
  td_test_daemon daemons[] = {td_test_daemon_start(NULL), td_test_daemon_start(NULL)};
  td_client *few = td_test_daemon_connect(&daemons[0]);
  td_client *many = td_test_daemon_connect(&daemons[1]);
  double idle = resident_mib(&daemons[1]);
  fill(few, FEW);
  fill(many, MANY);
  double cost = (resident_mib(&daemons[1]) - idle) * TD_MIB / MANY - DATA_SIZE;

  double among_few[PAIRS];
  double among_many[PAIRS];
  double ratios[PAIRS];
  uint64_t seed = 1;
  for (int i = 0; i < PAIRS; i++) {
    among_few[i] = lookup_microseconds(few, FEW, &seed);
    among_many[i] = lookup_microseconds(many, MANY, &seed);
    ratios[i] = among_many[i] / among_few[i];
  }
  puts("| A million bundles of 16 bytes | |\n|---|--:|");
  printf("| resident for each, beyond its data | %.0f bytes |\n", cost);
  printf("| a stat, among a thousand and among a million | %.1f and %.1f µs |\n", median(among_few),
         median(among_many));
  printf("| the ratio of those | %.2f |\n", median(ratios));
  td_client_close(few);
  td_client_close(many);
  for (size_t i = 0; i < TD_COUNT_OF(daemons); i++)
    td_test_daemon_stop(&daemons[i]);
}
