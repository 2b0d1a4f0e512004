#ifndef TD_TESTS_BENCH_PEERS_CHECK_H
#define TD_TESTS_BENCH_PEERS_CHECK_H

#include <err.h>
#include <stdlib.h>

#include "tensord/status.h"

// Exits if `call` fails. It must be given `&error`, which this declares.
#define CHECK(call)                                                                                \
  do {                                                                                             \
    td_error error;                                                                                \
    if ((call) != TD_OK) errx(EXIT_FAILURE, "%s", error.message);                                  \
  } while (0)

#endif
