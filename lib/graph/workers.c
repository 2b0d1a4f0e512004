#include "graph/workers.h"

#include <signal.h>

#include "base/error.h"

struct td_offer {
  void (*run)(void *subject);
  void *subject;
  size_t takers;
  bool is_open;
  LIST_ENTRY(td_offer) link;
};

// This and the next three are called under the lock.
static void take_offer(td_workers *workers, struct td_offer *offer) {
  offer->takers++;
  pthread_mutex_unlock(&workers->lock);
  offer->run(offer->subject);
  pthread_mutex_lock(&workers->lock);
  if (offer->is_open) LIST_REMOVE(offer, link);
  offer->is_open = false;
  if (--offer->takers == 0) pthread_cond_broadcast(&workers->has_settled);
}

static void take_task(td_workers *workers) {
  td_task *task = STAILQ_FIRST(&workers->tasks);
  STAILQ_REMOVE_HEAD(&workers->tasks, link);
  pthread_mutex_unlock(&workers->lock);
  task->run(task->subject);
  pthread_mutex_lock(&workers->lock);
}

static void *work(void *argument);

// The program's signals are not for these threads.
static int add_thread(td_workers *workers) {
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  int status = pthread_create(&workers->threads[workers->count], NULL, work, workers);
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
  if (status == 0) pthread_setname_np(workers->threads[workers->count++], "executor");
  return status;
}

// If no more can be started, those that there are must do.
static void rouse(td_workers *workers, size_t wanted) {
  for (size_t i = 0; i < wanted && i < workers->idle; i++)
    pthread_cond_signal(&workers->has_work);
  for (size_t found = workers->idle; found < wanted && workers->count < workers->limit; found++) {
    if (add_thread(workers) != 0) return;
  }
}

static void *work(void *argument) {
  td_workers *workers = argument;
  pthread_mutex_lock(&workers->lock);
  while (!workers->is_stopping) {
    if (!STAILQ_EMPTY(&workers->tasks)) {
      take_task(workers);
    } else if (!LIST_EMPTY(&workers->offers)) {
      take_offer(workers, LIST_FIRST(&workers->offers));
    } else {
      workers->idle++;
      pthread_cond_wait(&workers->has_work, &workers->lock);
      workers->idle--;
    }
  }
  pthread_mutex_unlock(&workers->lock);
  return NULL;
}

void td_workers_init(td_workers *workers, size_t limit) {
  *workers = (td_workers){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_work = PTHREAD_COND_INITIALIZER,
                          .has_settled = PTHREAD_COND_INITIALIZER,
                          .limit = limit};
  STAILQ_INIT(&workers->tasks);
}

void td_workers_fini(td_workers *workers) {
  pthread_mutex_lock(&workers->lock);
  while (workers->holders > 0)
    pthread_cond_wait(&workers->has_settled, &workers->lock);
  workers->is_stopping = true;
  pthread_cond_broadcast(&workers->has_work);
  pthread_mutex_unlock(&workers->lock);
  for (size_t i = 0; i < workers->count; i++)
    pthread_join(workers->threads[i], NULL);
}

td_code td_workers_hold(td_workers *workers, td_error *error) {
  pthread_mutex_lock(&workers->lock);
  int status = workers->count > 0 ? 0 : add_thread(workers);
  if (status == 0) workers->holders++;
  pthread_mutex_unlock(&workers->lock);
  if (status == 0) return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "cannot start a thread to run kernels");
}

void td_workers_let_go(td_workers *workers) {
  pthread_mutex_lock(&workers->lock);
  if (--workers->holders == 0) pthread_cond_broadcast(&workers->has_settled);
  pthread_mutex_unlock(&workers->lock);
}

void td_workers_post_all(td_workers *workers, td_tasks *tasks) {
  size_t count = 0;
  for (td_task *task = STAILQ_FIRST(tasks); task && count < workers->limit;
       task = STAILQ_NEXT(task, link))
    count++;
  if (count == 0) return;
  pthread_mutex_lock(&workers->lock);
  // Those that are idle may have been roused for what waits already.
  bool is_behind = !STAILQ_EMPTY(&workers->tasks);
  STAILQ_CONCAT(&workers->tasks, tasks);
  rouse(workers, count + is_behind);
  pthread_mutex_unlock(&workers->lock);
}

void td_workers_post(td_workers *workers, td_task *task) {
  td_tasks tasks = STAILQ_HEAD_INITIALIZER(tasks);
  STAILQ_INSERT_TAIL(&tasks, task, link);
  td_workers_post_all(workers, &tasks);
}

void td_workers_share(td_workers *workers, void (*run)(void *subject), void *subject) {
  struct td_offer offer = {.run = run, .subject = subject, .is_open = true};
  pthread_mutex_lock(&workers->lock);
  LIST_INSERT_HEAD(&workers->offers, &offer, link);
  rouse(workers, workers->limit - 1);
  take_offer(workers, &offer);
  while (offer.takers > 0)
    pthread_cond_wait(&workers->has_settled, &workers->lock);
  pthread_mutex_unlock(&workers->lock);
}
