// What a context knows of its StreamingEnqueue calls. Their client writes ahead and waits only for
// the replies that it needs, which has two consequences. A component function, which comes by
// another call, can overtake an op that it depends on. And the failure of an op without outputs
// goes unseen. Any thread may use this.
#ifndef TD_SERVICE_EAGER_STREAMS_H
#define TD_SERVICE_EAGER_STREAMS_H

#include <pthread.h>

#include "store/watch.h"

// It belongs to whoever waits, and starts zeroed.
typedef struct td_follower {
  LIST_ENTRY(td_follower) link;
  td_waker waker;
  enum { TD_NOT_FOLLOWING, TD_FOLLOWING, TD_CAUGHT_UP } state;
} td_follower;

typedef struct td_streams {
  pthread_mutex_t lock;
  size_t busy; // The streams that have not answered all that has reached them.
  LIST_HEAD(, td_follower) followers;
  bool is_held; // The client has not been told of the last failure.
  td_code code;
  td_error cause;
} td_streams;

void td_streams_init(td_streams *streams);

// One stream has become busy, or is so no more.
void td_streams_begin(td_streams *streams);
void td_streams_rest(td_streams *streams);

// Whether there has been a moment when none was busy, since the follower first asked. If not, the
// waker is called when there is, unless the follower has left.
bool td_streams_follow(td_streams *streams, td_follower *follower, td_waker waker);
void td_streams_leave(td_streams *streams, td_follower *follower);

// Notes a failure, unless an earlier one is still held.
void td_streams_fail(td_streams *streams, td_code code, const td_error *cause, bool is_held);

// Gives the failure that is held, if any, and so lets go of it.
TD_MUST_USE td_code td_streams_take_failure(td_streams *streams, td_error *error);

// Gives the last failure, if any. The ops behind it on its stream were lost with it.
TD_MUST_USE td_code td_streams_last_failure(td_streams *streams, td_error *error);

#endif
