// The threads of an executor. They start when there is work for them.
#ifndef TD_GRAPH_WORKERS_H
#define TD_GRAPH_WORKERS_H

#include <pthread.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "tensord/status.h"

enum { TD_MAX_WORKERS = 256 };

typedef struct td_task {
  void (*run)(void *subject); // It may free the task.
  void *subject;
  STAILQ_ENTRY(td_task) link;
} td_task;

typedef STAILQ_HEAD(td_tasks, td_task) td_tasks;

typedef struct td_workers {
  pthread_mutex_t lock;
  pthread_cond_t has_work;
  pthread_cond_t has_settled; // A holder, or a helper, has left.
  td_tasks tasks;
  LIST_HEAD(, td_offer) offers;
  size_t holders;
  size_t idle;
  size_t count;
  size_t limit;
  bool is_stopping;
  pthread_t threads[TD_MAX_WORKERS];
} td_workers;

void td_workers_init(td_workers *workers, size_t limit);

// Waits until nobody holds them.
void td_workers_fini(td_workers *workers);

// Whoever posts tasks must hold the workers until the last is done. This fails if there can be no
// thread at all, so that posting cannot.
TD_MUST_USE td_code td_workers_hold(td_workers *workers, td_error *error);
void td_workers_let_go(td_workers *workers);

// The second empties the list.
void td_workers_post(td_workers *workers, td_task *task);
void td_workers_post_all(td_workers *workers, td_tasks *tasks);

// Runs `run` on this thread, and on any that are idle meanwhile. Once it has returned on one, no
// other starts it. Returns when it has on all.
void td_workers_share(td_workers *workers, void (*run)(void *subject), void *subject);

#endif
