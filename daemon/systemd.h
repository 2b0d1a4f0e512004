// What the daemon tells systemd. Run by anything else, all this does nothing.
#ifndef TD_DAEMON_SYSTEMD_H
#define TD_DAEMON_SYSTEMD_H

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>

void td_systemd_ready(void);
void td_systemd_reloading(void);
void td_systemd_stopping(uint64_t stop_timeout); // It asks for that much time, and some more.

// How often the watchdog wants to be fed, in milliseconds; UINT64_MAX if there is none.
uint64_t td_systemd_watchdog_period(void);
void td_systemd_feed_watchdog(void);

// A step of starting or stopping that may take longer than systemd allows.
typedef struct td_long_step {
  bool is_watched;
  clockid_t effort; // The processor time of the thread that takes the step.
  pthread_t watcher;
  sem_t ended;
} td_long_step;

// Between these, the time limit is extended for as long as the calling thread gets anywhere.
void td_long_step_begin(td_long_step *step, const char *status);
void td_long_step_end(td_long_step *step);

#endif
