#include "service/eager/streams.h"

#include "base/clock.h"

// The silence, in microseconds, after which a gap in the op ids is taken to be none of ours.
enum { PATIENCE_AMONG_SEVERAL = 3000, PATIENCE_OF_THE_ONLY = 1000000 };

void td_streams_init(td_streams *streams) {
  *streams = (td_streams){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void td_streams_set_only_server(td_streams *streams, bool is_only) {
  pthread_mutex_lock(&streams->lock);
  streams->patience = is_only ? PATIENCE_OF_THE_ONLY : PATIENCE_AMONG_SEVERAL;
  pthread_mutex_unlock(&streams->lock);
}

static bool is_next(const td_streams *streams, const td_follower *follower) {
  return follower->op_id <= 1 || follower->op_id - 1 <= streams->last_op_id;
}

// The streams may be busy again by the time that a follower looks, so this decides for it.
static void wake_followers(td_streams *streams) {
  if (streams->busy) return;
  for (td_follower *at = LIST_FIRST(&streams->followers); at; at = LIST_NEXT(at, link)) {
    if (is_next(streams, at)) at->state = TD_CAUGHT_UP;
    at->waker.wake(at->waker.context);
  }
}

void td_streams_begin(td_streams *streams) {
  pthread_mutex_lock(&streams->lock);
  streams->busy++;
  pthread_mutex_unlock(&streams->lock);
}

void td_streams_rest(td_streams *streams) {
  pthread_mutex_lock(&streams->lock);
  streams->busy--;
  streams->rested_at = td_steady_now();
  wake_followers(streams);
  pthread_mutex_unlock(&streams->lock);
}

void td_streams_note_op(td_streams *streams, int64_t op_id) {
  pthread_mutex_lock(&streams->lock);
  if (op_id > streams->last_op_id) {
    streams->last_op_id = op_id;
    wake_followers(streams);
  }
  pthread_mutex_unlock(&streams->lock);
}

bool td_streams_follow(td_streams *streams, td_follower *follower, uint64_t *out_deadline) {
  pthread_mutex_lock(&streams->lock);
  if (follower->state == TD_NOT_FOLLOWING) {
    LIST_INSERT_HEAD(&streams->followers, follower, link);
    follower->state = TD_FOLLOWING;
  }
  *out_deadline = streams->busy ? UINT64_MAX : streams->rested_at + streams->patience;
  bool may_start = follower->state == TD_CAUGHT_UP ||
                   (!streams->busy && is_next(streams, follower)) ||
                   *out_deadline <= td_steady_now();
  pthread_mutex_unlock(&streams->lock);
  return may_start;
}

void td_streams_leave(td_streams *streams, td_follower *follower) {
  pthread_mutex_lock(&streams->lock);
  if (follower->state != TD_NOT_FOLLOWING) LIST_REMOVE(follower, link);
  follower->state = TD_NOT_FOLLOWING;
  pthread_mutex_unlock(&streams->lock);
}

static void note_failure(td_streams *streams, const int64_t *held_op_id, td_code code,
                         const td_error *cause) {
  pthread_mutex_lock(&streams->lock);
  if (!streams->is_held) {
    streams->is_held = held_op_id;
    streams->held_op_id = held_op_id ? *held_op_id : 0;
    streams->code = code;
    streams->cause = *cause;
  }
  pthread_mutex_unlock(&streams->lock);
}

void td_streams_fail(td_streams *streams, td_code code, const td_error *cause) {
  note_failure(streams, NULL, code, cause);
}

void td_streams_hold(td_streams *streams, int64_t op_id, td_code code, const td_error *cause) {
  note_failure(streams, &op_id, code, cause);
}

bool td_streams_has_failed_before(td_streams *streams, int64_t op_id) {
  pthread_mutex_lock(&streams->lock);
  bool has_failed = streams->is_held && streams->held_op_id < op_id;
  pthread_mutex_unlock(&streams->lock);
  return has_failed;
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
