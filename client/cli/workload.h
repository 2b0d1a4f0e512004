// A timed run of sends or fetches, for `tensorctl bench` and `make bench`.
#ifndef TD_CLI_WORKLOAD_H
#define TD_CLI_WORKLOAD_H

#include "tensord/client.h"

typedef enum td_action {
  TD_SEND,
  TD_FETCH,     // Into the same buffer each time.
  TD_FETCH_NEW, // Into the library's memory.
} td_action;

typedef struct td_workload {
  td_action action;
  uint64_t size;   // Of the one tensor.
  uint64_t window; // The sends in flight.
  const char *device;
} td_workload;

// Runs for about `milliseconds` after warming up. Each send replaces the last, under a name of its
// own that is removed at the end.
TD_MUST_USE td_code td_workload_run(td_client *client, const td_workload *workload,
                                    uint64_t milliseconds, double *out_per_second, td_error *error);

#endif
