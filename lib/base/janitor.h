// A thread that does slow chores in order, such as freeing a large file, so that whoever gives them
// need not wait. It starts with the first chore. Thread-safe.
#ifndef TD_BASE_JANITOR_H
#define TD_BASE_JANITOR_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

typedef struct td_chore {
  void (*run)(void *subject); // It may free the chore.
  void *subject;
  STAILQ_ENTRY(td_chore) link;
} td_chore;

typedef struct td_janitor {
  pthread_mutex_t lock;
  pthread_cond_t changed;
  pthread_t thread;
  bool is_running;
  bool is_stopping;
  uint64_t given;
  uint64_t done;
  STAILQ_HEAD(, td_chore) chores;
} td_janitor;

void td_janitor_init(td_janitor *janitor);

// Does the chores that are left.
void td_janitor_fini(td_janitor *janitor);

// If no thread can be started, the chore is done at once.
void td_janitor_defer(td_janitor *janitor, td_chore *chore);

bool td_janitor_is_idle(td_janitor *janitor);

// Waits for the chores that have been given so far.
void td_janitor_drain(td_janitor *janitor);

#endif
