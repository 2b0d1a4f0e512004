// The pauses between attempts. They double, and are jittered so that the many clients which lost
// one daemon do not all come back at once.
#ifndef TD_CLIENT_BACKOFF_H
#define TD_CLIENT_BACKOFF_H

#include "client/lib/cancel.h"

// Set the first two, and leave the rest zero.
typedef struct td_backoff {
  uint64_t patience_ms; // How long to go on, from the first use.
  uint64_t deadline;    // When to stop in any case.
  uint64_t end;
  uint64_t pause;
} td_backoff;

// When the attempts must be over.
uint64_t td_backoff_end(td_backoff *backoff);

// Sleeps until the next attempt. Returns false if there is no time for one, or if cancelled.
bool td_backoff_pause(td_backoff *backoff, td_cancel *cancel);

// Forgets the attempts so far.
void td_backoff_reset(td_backoff *backoff);

#endif
