#include "client/lib/backoff.h"

#include <sys/random.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "client/lib/socket.h"

enum { FIRST_PAUSE_MICROSECONDS = 10000, LONGEST_PAUSE_MICROSECONDS = 1000000 };

uint64_t td_backoff_end(td_backoff *backoff) {
  if (backoff->end == 0)
    backoff->end =
        td_min(td_add(td_steady_now(), td_multiply(backoff->patience_ms, 1000)), backoff->deadline);
  return backoff->end;
}

bool td_backoff_pause(td_backoff *backoff, td_cancel *cancel) {
  uint64_t now = td_steady_now();
  uint64_t end = td_backoff_end(backoff);
  if (now + FIRST_PAUSE_MICROSECONDS >= end) return false;
  backoff->pause =
      td_min(td_max(2 * backoff->pause, FIRST_PAUSE_MICROSECONDS), LONGEST_PAUSE_MICROSECONDS);
  uint64_t chance;
  if (getrandom(&chance, sizeof chance, GRND_NONBLOCK) != sizeof chance) chance = now;
  uint64_t pause = backoff->pause - chance % (backoff->pause / 2);
  td_await(-1, 0, now + td_min(pause, (end - now) / 2), cancel); // The attempt needs time too.
  return !cancel->is_cancelled;
}

void td_backoff_reset(td_backoff *backoff) {
  backoff->end = backoff->pause = 0;
}
