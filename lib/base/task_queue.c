#include "base/task_queue.h"

#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/error.h"

// A function that idle threads are invited to run alongside its caller.
struct td_offer {
  void (*run)(void *subject);
  void *subject;
  size_t takers;
  bool is_open;
  LIST_ENTRY(td_offer) link;
};

// A key whose task is running, and the tasks that wait for that key.
struct td_busy_key {
  uint64_t key;
  td_tasks parked;
  LIST_ENTRY(td_busy_key) link;
};

static void take_offer(td_task_queue *queue, struct td_offer *offer) {
  TD_ASSERT(td_is_locked(&queue->lock));
  offer->takers++;
  pthread_mutex_unlock(&queue->lock);
  offer->run(offer->subject);
  pthread_mutex_lock(&queue->lock);
  if (offer->is_open) LIST_REMOVE(offer, link);
  offer->is_open = false;
  if (--offer->takers == 0) pthread_cond_broadcast(&queue->has_settled);
}

static void run_task(td_task_queue *queue, td_task *task) {
  TD_ASSERT(td_is_locked(&queue->lock));
  pthread_mutex_unlock(&queue->lock);
  task->run(task->subject);
  pthread_mutex_lock(&queue->lock);
  queue->done++;
  pthread_cond_broadcast(&queue->has_settled);
}

// Runs a task that has a key, or parks it if that key is busy. The thread that runs a key's task
// also runs the tasks that were parked behind it.
static void run_in_turn(td_task_queue *queue, td_task *task) {
  struct td_busy_key *running;
  LIST_FOREACH (running, &queue->busy_keys, link) {
    if (running->key != task->key) continue;
    STAILQ_INSERT_TAIL(&running->parked, task, link);
    return;
  }
  struct td_busy_key turn = {task->key, STAILQ_HEAD_INITIALIZER(turn.parked), {0}};
  LIST_INSERT_HEAD(&queue->busy_keys, &turn, link);
  run_task(queue, task);
  while ((task = STAILQ_FIRST(&turn.parked))) {
    STAILQ_REMOVE_HEAD(&turn.parked, link);
    run_task(queue, task);
  }
  LIST_REMOVE(&turn, link);
}

static void take_task(td_task_queue *queue) {
  td_task *task = STAILQ_FIRST(&queue->tasks);
  STAILQ_REMOVE_HEAD(&queue->tasks, link);
  queue->waiting--;
  (task->key ? run_in_turn : run_task)(queue, task);
}

// On Linux each thread has a priority of its own. A batch thread preempts no other when it wakes.
// The priority holds against other programs too, and on a busy host the lowest would leave a thread
// a 70th of a core.
static void lower_priority(void) {
  enum { NICENESS = 10 };
  setpriority(PRIO_PROCESS, (id_t)gettid(), NICENESS);
  sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
}

static void *work(void *argument) {
  td_task_queue *queue = argument;
  if (queue->is_background) lower_priority();
  pthread_mutex_lock(&queue->lock);
  while (queue->waiting > 0 || !queue->is_stopping) {
    if (queue->waiting == 0 && LIST_EMPTY(&queue->offers)) {
      pthread_cond_wait(&queue->has_work, &queue->lock);
      continue;
    }
    queue->idle--;
    if (queue->waiting > 0)
      take_task(queue);
    else
      take_offer(queue, LIST_FIRST(&queue->offers));
    queue->idle++;
  }
  pthread_mutex_unlock(&queue->lock);
  return NULL;
}

// The queue's threads block signals, so that the program's own threads receive them. But SIGBUS
// goes to the thread that has touched a lost page, and would kill the program if it were blocked
// there.
static bool add_thread(td_task_queue *queue) {
  TD_ASSERT(td_is_locked(&queue->lock) && queue->count < queue->limit);
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  sigdelset(&all, SIGBUS);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  bool is_added = pthread_create(&queue->threads[queue->count], NULL, work, queue) == 0;
  pthread_sigmask(SIG_SETMASK, &usual, NULL);
  if (is_added) pthread_setname_np(queue->threads[queue->count++], queue->name);
  queue->idle += is_added;
  return is_added;
}

// Wakes `woken` idle threads, and starts new threads until `wanted` are idle or no more can be
// started.
static void wake_threads(td_task_queue *queue, size_t woken, size_t wanted) {
  for (size_t i = 0; i < woken && i < queue->idle; i++)
    pthread_cond_signal(&queue->has_work);
  while (queue->idle < wanted && queue->count < queue->limit && add_thread(queue)) {
  }
}

void td_task_queue_init(td_task_queue *queue, const char *name, size_t limit) {
  TD_ASSERT(limit <= TD_MAX_WORKERS);
  *queue = (td_task_queue){.name = name,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .has_work = PTHREAD_COND_INITIALIZER,
                           .has_settled = PTHREAD_COND_INITIALIZER,
                           .limit = limit};
  STAILQ_INIT(&queue->tasks);
}

void td_task_queue_fini(td_task_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  while (queue->holders > 0 || queue->done < queue->posted)
    pthread_cond_wait(&queue->has_settled, &queue->lock);
  queue->is_stopping = true;
  pthread_cond_broadcast(&queue->has_work);
  pthread_mutex_unlock(&queue->lock);
  for (size_t i = 0; i < queue->count; i++)
    pthread_join(queue->threads[i], NULL);
}

td_code td_task_queue_hold(td_task_queue *queue, td_error *error) {
  pthread_mutex_lock(&queue->lock);
  bool has_thread = queue->count > 0 || add_thread(queue);
  queue->holders += has_thread;
  pthread_mutex_unlock(&queue->lock);
  if (has_thread) return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "cannot start a thread for the %s", queue->name);
}

void td_task_queue_release(td_task_queue *queue) {
  pthread_mutex_lock(&queue->lock);
  if (--queue->holders == 0) pthread_cond_broadcast(&queue->has_settled);
  pthread_mutex_unlock(&queue->lock);
}

void td_task_queue_post_all(td_task_queue *queue, td_tasks *tasks) {
  size_t count = 0;
  for (td_task *task = STAILQ_FIRST(tasks); task; task = STAILQ_NEXT(task, link))
    count++;
  if (count == 0) return;
  pthread_mutex_lock(&queue->lock);
  STAILQ_CONCAT(&queue->tasks, tasks);
  queue->waiting += count;
  queue->posted += count;
  wake_threads(queue, count, queue->waiting);
  while (queue->count == 0 && queue->waiting > 0)
    take_task(queue);
  pthread_mutex_unlock(&queue->lock);
}

void td_task_queue_post(td_task_queue *queue, td_task *task) {
  td_tasks tasks = STAILQ_HEAD_INITIALIZER(tasks);
  STAILQ_INSERT_TAIL(&tasks, task, link);
  td_task_queue_post_all(queue, &tasks);
}

void td_task_queue_drain(td_task_queue *queue) {
  TD_ASSERT(queue->limit == 1);
  pthread_mutex_lock(&queue->lock);
  for (uint64_t posted = queue->posted; queue->done < posted;)
    pthread_cond_wait(&queue->has_settled, &queue->lock);
  pthread_mutex_unlock(&queue->lock);
}

void td_task_queue_share(td_task_queue *queue, void (*run)(void *subject), void *subject) {
  struct td_offer offer = {.run = run, .subject = subject, .is_open = true};
  pthread_mutex_lock(&queue->lock);
  LIST_INSERT_HEAD(&queue->offers, &offer, link);
  wake_threads(queue, queue->limit - 1, queue->limit - 1);
  take_offer(queue, &offer);
  while (offer.takers > 0)
    pthread_cond_wait(&queue->has_settled, &queue->lock);
  pthread_mutex_unlock(&queue->lock);
}
