// Where pulls begin and end. Any thread starts or cancels one by posting it to the inbox of the
// event loop that serves its peer, and all else happens on that loop.
#ifndef TD_SERVICE_PULL_INBOX_H
#define TD_SERVICE_PULL_INBOX_H

#include <pthread.h>
#include <sys/queue.h>

#include "service/call.h"
#include "service/eager/puller.h"
#include "service/pull/reply.h"
#include "wire/http2.h"

enum { TD_MAX_PULLS = 1 << 16, TD_MAX_PULL_KEY_SIZE = 16 << 10 };

TAILQ_HEAD(td_pulls, td_tensor_pull);

typedef struct td_inbox {
  const td_service *service;
  td_meter *meter;
  pthread_mutex_t lock; // Guards the rest.
  struct td_pulls posted;
  size_t count;
  td_waker waker; // Empty while no loop serves it.
} td_inbox;

struct td_tensor_pull {
  td_stream stream;
  td_inbox *inbox;
  TAILQ_ENTRY(td_tensor_pull) posted_link; // This and the next are under the inbox's lock.
  bool is_posted;
  atomic_bool is_cancelled;
  td_pull_request request;
  uint64_t address_hash;
  uint64_t started; // On td_steady_now's clock.
  size_t allocated;
  // These are its channel's.
  struct td_pull_channel *channel; // NULL until it has one.
  struct td_pulls *list;
  TAILQ_ENTRY(td_tensor_pull) link;
  unsigned setbacks;
  bool has_headers;
  bool has_status;
  td_job job;
  td_pull_reply reply;
  td_tensor *tensor;
  td_code code;
  td_error error;
  char texts[];
};

// The daemon's puller. It outlasts the loops, and its `start` fails while they do not run.
typedef struct td_pullers {
  td_puller puller;
  td_inbox *inboxes; // One for each of the service's meters.
  size_t count;
} td_pullers;

// Makes it the service's puller.
TD_MUST_USE td_code td_pullers_init(td_pullers *pullers, td_service *service, td_error *error);
void td_pullers_fini(td_pullers *pullers);

// The waker is called under the inbox's lock when there is something to take. An empty one closes
// the inbox to new pulls.
void td_inbox_set_waker(td_inbox *inbox, td_waker waker);

size_t td_inbox_count(td_inbox *inbox);

// Gives a pull that has no channel, or has been cancelled; or NULL.
td_tensor_pull *td_inbox_take(td_inbox *inbox);

// Sends a pull that has left its channel round again. Fails if the inbox is closed.
TD_MUST_USE td_code td_pull_repost(td_tensor_pull *pull);

// Reports the outcome, whose cause is in the pull's `error`, and frees the pull.
void td_pull_end(td_tensor_pull *pull, td_code code);

#define td_fail_stopping(error) td_fail(error, TD_UNAVAILABLE, "the daemon is stopping")
#define td_fail_cancelled(error) td_fail(error, TD_CANCELLED, "the pull was cancelled")

#endif
