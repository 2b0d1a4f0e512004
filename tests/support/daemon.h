// A real tensord in a child process, on a free loopback port.
#ifndef TD_TESTS_DAEMON_H
#define TD_TESTS_DAEMON_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "tensord/client.h"

typedef struct td_test_daemon {
  pid_t pid;
  FILE *log;
  char address[128];
} td_test_daemon;

// $TENSORD_BUILD, or "build".
const char *td_test_build_folder(void);

// With all that it holds.
void td_test_remove_folder(const char *path);

// Runs tensord with `flags`, a list that ends with NULL, and returns once it
// listens. The daemon dies with the calling thread. Exits the program on failure.
td_test_daemon td_test_daemon_start(const char *const *flags);

td_client *td_test_daemon_connect(const td_test_daemon *daemon);

// Returns whether it exited cleanly. If not, copies its log to standard error.
bool td_test_daemon_stop(td_test_daemon *daemon);

#endif
