// Usage: bench [PART]...
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "base/numbers.h"
#include "tests/bench/bench.h"

static const struct {
  const char *name;
  void (*run)(void);
} parts[] = {
    {"transfers", bench_transfers},     {"devices", bench_devices}, {"scale", bench_scale},
    {"footprint", bench_footprint}, // Times a fork, so it runs while we are small.
    {"connections", bench_connections}, {"tokens", bench_tokens},   {"stalls", bench_stalls},
    {"values", bench_values},           {"gpu", bench_gpu}};

static int compare(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double median(double *values) {
  qsort(values, PAIRS, sizeof *values, compare);
  return values[PAIRS / 2];
}

void check(td_code code, const td_error *error) {
  if (code != TD_OK) errx(EXIT_FAILURE, "%s", error->message);
}

int main(int argc, char **argv) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  for (size_t i = 0; i < TD_COUNT_OF(parts); i++) {
    bool is_wanted = argc == 1;
    for (int j = 1; j < argc; j++)
      is_wanted |= strcmp(argv[j], parts[i].name) == 0;
    if (!is_wanted) continue;
    parts[i].run();
    putchar('\n');
  }
  return EXIT_SUCCESS;
}
