// Making one connection to another task: its name is looked up, and each of its addresses that the
// rules allow is tried in turn. All of this happens on one loop, which it never blocks.
#ifndef TD_DAEMON_DIAL_H
#define TD_DAEMON_DIAL_H

#include <uv.h>

#include "daemon/daemon.h"

typedef struct td_dialer td_dialer;

// After a success the link is the callee's. The dial is over.
typedef void td_dial_callback(void *subject, td_code code, td_link link, const td_error *cause);

typedef struct td_dial_request {
  const char *address; // HOST:PORT.
  // The client's address, if it is on another host. It then stands in for `localhost` and for
  // loopback's numbers, and our own loopback is never called.
  td_ip origin;
  td_dial_callback *done;
  void *subject;
} td_dial_request;

// Either fails at once, or calls `done` later, exactly once.
TD_MUST_USE td_code td_dial_start(td_daemon *daemon, uv_loop_t *loop,
                                  const td_dial_request *request, td_dialer **out_dial,
                                  td_error *error);

// Ends it with no call of `done`. A look-up that is under way keeps the loop running until it ends.
void td_dial_abandon(td_dialer *dial);

#endif
