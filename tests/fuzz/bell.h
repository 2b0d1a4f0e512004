// For a target to wait for another thread.
#ifndef TD_TESTS_FUZZ_BELL_H
#define TD_TESTS_FUZZ_BELL_H

#include <pthread.h>
#include <stdbool.h>

typedef struct bell {
  pthread_mutex_t lock;
  pthread_cond_t rung;
  bool has_rung;
} bell;

#define BELL_INITIALIZER                                                                           \
  { PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false }

void bell_ring(bell *self);

// These take the ring. The last two return false if there was none.
void bell_wait(bell *self);
bool bell_has_rung(bell *self);

// An input may ask to wait for ever. To give up too soon only makes it reach less.
bool bell_wait_for(bell *self, long milliseconds);

#endif
