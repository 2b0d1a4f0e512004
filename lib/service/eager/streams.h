// What a context knows of its StreamingEnqueue calls. Their client writes ahead and waits only for
// the replies that it needs, which has two consequences. A component function, which comes by
// another call, can overtake an op that it depends on, even one that the client has yet to write.
// And the failure of an op without outputs goes unseen. Any thread may use this.
#ifndef TD_SERVICE_EAGER_STREAMS_H
#define TD_SERVICE_EAGER_STREAMS_H

#include <pthread.h>
#include <sys/queue.h>

#include "store/watch.h"

// It belongs to whoever waits, who sets `op_id` and `waker` and leaves the rest zero.
typedef struct td_follower {
  int64_t op_id;
  td_waker waker;
  LIST_ENTRY(td_follower) link;
  enum { TD_NOT_FOLLOWING, TD_FOLLOWING, TD_CAUGHT_UP } state;
} td_follower;

typedef struct td_streams {
  pthread_mutex_t lock;
  size_t busy;        // The streams that have not answered all that has reached them.
  uint64_t rested_at; // On td_steady_now's clock, when one last did.
  uint64_t patience;
  int64_t last_op_id; // The highest that has been seen.
  LIST_HEAD(, td_follower) followers;
  bool is_held; // The client has not been told of the last failure.
  int64_t held_op_id;
  td_code code;
  td_error cause;
} td_streams;

void td_streams_init(td_streams *streams);

// One stream has become busy, or is so no more.
void td_streams_begin(td_streams *streams);
void td_streams_rest(td_streams *streams);

// A client counts its ops up from 1 over all tasks. So if this is its only server, a gap means that
// an op is on its way, and is worth a long wait.
void td_streams_set_only_server(td_streams *streams, bool is_only);
void td_streams_note_op(td_streams *streams, int64_t op_id);

// Whether the follower may start: the streams have rested since it first asked, and have either
// brought the op before it, or been silent for a while. If not, it asks again when its waker is
// called or at `*out_deadline`, or else it leaves.
bool td_streams_follow(td_streams *streams, td_follower *follower, uint64_t *out_deadline);
void td_streams_leave(td_streams *streams, td_follower *follower);

// Each notes a failure, unless an earlier one is still held. The client has been told of the first
// kind; the second is held.
void td_streams_fail(td_streams *streams, td_code code, const td_error *cause);
void td_streams_hold(td_streams *streams, int64_t op_id, td_code code, const td_error *cause);

// Whether a failure is held, of an op before that one.
bool td_streams_has_failed_before(td_streams *streams, int64_t op_id);

// Gives the failure that is held, if any, and so lets go of it.
TD_MUST_USE td_code td_streams_take_failure(td_streams *streams, td_error *error);

// Gives the last failure, if any. The ops behind it on its stream were lost with it.
TD_MUST_USE td_code td_streams_last_failure(td_streams *streams, td_error *error);

#endif
