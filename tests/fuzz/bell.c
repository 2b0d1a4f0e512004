#include "tests/fuzz/bell.h"

#include <time.h>

enum { MILLISECOND = 1000000, SECOND = 1000000000 };

void bell_ring(bell *self) {
  pthread_mutex_lock(&self->lock);
  self->has_rung = true;
  pthread_cond_signal(&self->rung);
  pthread_mutex_unlock(&self->lock);
}

static bool take(bell *self, const struct timespec *deadline) {
  pthread_mutex_lock(&self->lock);
  for (int late = 0; deadline && !self->has_rung && !late;)
    late = pthread_cond_timedwait(&self->rung, &self->lock, deadline);
  bool has_rung = self->has_rung;
  self->has_rung = false;
  pthread_mutex_unlock(&self->lock);
  return has_rung;
}

bool bell_has_rung(bell *self) {
  return take(self, NULL);
}

bool bell_wait_for(bell *self, long milliseconds) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  long later = now.tv_nsec + milliseconds * MILLISECOND;
  return take(self, &(struct timespec){now.tv_sec + later / SECOND, later % SECOND});
}

void bell_wait(bell *self) {
  while (!bell_wait_for(self, SECOND / MILLISECOND)) {
  }
}
