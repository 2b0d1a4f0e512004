#include "service/eager/streams.h"

void td_streams_init(td_streams *streams) {
  *streams = (td_streams){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void td_streams_begin(td_streams *streams) {
  pthread_mutex_lock(&streams->lock);
  streams->busy++;
  pthread_mutex_unlock(&streams->lock);
}

void td_streams_rest(td_streams *streams) {
  pthread_mutex_lock(&streams->lock);
  streams->busy--;
  for (td_follower *first; streams->busy == 0 && (first = LIST_FIRST(&streams->followers));) {
    LIST_REMOVE(first, link);
    first->state = TD_CAUGHT_UP;
    first->waker.wake(first->waker.context);
  }
  pthread_mutex_unlock(&streams->lock);
}

bool td_streams_follow(td_streams *streams, td_follower *follower, td_waker waker) {
  pthread_mutex_lock(&streams->lock);
  if (follower->state == TD_NOT_FOLLOWING) {
    follower->waker = waker;
    follower->state = streams->busy ? TD_FOLLOWING : TD_CAUGHT_UP;
    if (streams->busy) LIST_INSERT_HEAD(&streams->followers, follower, link);
  }
  bool has_caught_up = follower->state == TD_CAUGHT_UP;
  pthread_mutex_unlock(&streams->lock);
  return has_caught_up;
}

void td_streams_leave(td_streams *streams, td_follower *follower) {
  pthread_mutex_lock(&streams->lock);
  if (follower->state == TD_FOLLOWING) LIST_REMOVE(follower, link);
  follower->state = TD_NOT_FOLLOWING;
  pthread_mutex_unlock(&streams->lock);
}

void td_streams_fail(td_streams *streams, td_code code, const td_error *cause, bool is_held) {
  pthread_mutex_lock(&streams->lock);
  if (!streams->is_held) {
    streams->is_held = is_held;
    streams->code = code;
    streams->cause = *cause;
  }
  pthread_mutex_unlock(&streams->lock);
}

td_code td_streams_take_failure(td_streams *streams, td_error *error) {
  pthread_mutex_lock(&streams->lock);
  td_code code = streams->is_held ? streams->code : TD_OK;
  if (code) *error = streams->cause;
  streams->is_held = false;
  pthread_mutex_unlock(&streams->lock);
  return code;
}

td_code td_streams_last_failure(td_streams *streams, td_error *error) {
  pthread_mutex_lock(&streams->lock);
  td_code code = streams->code;
  if (code) *error = streams->cause;
  pthread_mutex_unlock(&streams->lock);
  return code;
}
