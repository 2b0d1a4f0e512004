#include "base/janitor.h"

static void *work(void *argument) {
  td_janitor *self = argument;
  pthread_mutex_lock(&self->lock);
  while (!self->is_stopping || !STAILQ_EMPTY(&self->chores)) {
    td_chore *chore = STAILQ_FIRST(&self->chores);
    if (!chore) {
      pthread_cond_wait(&self->changed, &self->lock);
      continue;
    }
    STAILQ_REMOVE_HEAD(&self->chores, link);
    pthread_mutex_unlock(&self->lock);
    chore->run(chore->subject);
    pthread_mutex_lock(&self->lock);
    self->done++;
    pthread_cond_broadcast(&self->changed);
  }
  pthread_mutex_unlock(&self->lock);
  return NULL;
}

void td_janitor_init(td_janitor *janitor) {
  *janitor = (td_janitor){0};
  pthread_mutex_init(&janitor->lock, NULL);
  pthread_cond_init(&janitor->changed, NULL);
  STAILQ_INIT(&janitor->chores);
}

void td_janitor_fini(td_janitor *janitor) {
  pthread_mutex_lock(&janitor->lock);
  janitor->is_stopping = true;
  pthread_cond_broadcast(&janitor->changed);
  pthread_mutex_unlock(&janitor->lock);
  if (janitor->is_running) pthread_join(janitor->thread, NULL);
  pthread_cond_destroy(&janitor->changed);
  pthread_mutex_destroy(&janitor->lock);
}

void td_janitor_defer(td_janitor *janitor, td_chore *chore) {
  pthread_mutex_lock(&janitor->lock);
  if (!janitor->is_running)
    janitor->is_running = pthread_create(&janitor->thread, NULL, work, janitor) == 0;
  bool is_queued = janitor->is_running;
  if (is_queued) {
    STAILQ_INSERT_TAIL(&janitor->chores, chore, link);
    janitor->given++;
    pthread_cond_broadcast(&janitor->changed);
  }
  pthread_mutex_unlock(&janitor->lock);
  if (!is_queued) chore->run(chore->subject);
}

bool td_janitor_is_idle(td_janitor *janitor) {
  pthread_mutex_lock(&janitor->lock);
  bool is_idle = janitor->done == janitor->given;
  pthread_mutex_unlock(&janitor->lock);
  return is_idle;
}

void td_janitor_drain(td_janitor *janitor) {
  pthread_mutex_lock(&janitor->lock);
  for (uint64_t given = janitor->given; janitor->done < given;)
    pthread_cond_wait(&janitor->changed, &janitor->lock);
  pthread_mutex_unlock(&janitor->lock);
}
