// One request on its way through a handler, whatever transport brought it.
#ifndef TD_SERVICE_CALL_H
#define TD_SERVICE_CALL_H

#include <string.h>

#include "base/bytes.h"
#include "base/interim.h"
#include "base/memory/arena.h"
#include "codec/decoder.h"
#include "delta/pace.h"
#include "service/message.h"
#include "service/peer.h"
#include "service/service.h"
#include "store/draft.h"
#include "store/queue/party.h"
#include "store/quota.h"
#include "store/store.h"
#include "store/transfers.h"
#include "store/watch.h"
#include "tensord/v1/tensord.pb-c.h"

// A version that the call keeps other takers off. `version` is 0 if there is none.
typedef struct td_take {
  uint64_t version;
  td_bytes name;
  bool awaits_confirmation; // The hold lasts until the end of the next request.
} td_take;

// A draft whose file the peer fills in place.
typedef struct td_reserved {
  uint64_t id;
  td_writer writer;
} td_reserved;

typedef struct td_call {
  // The members in this group last from one of a peer's requests to the next.
  const td_service *service;
  td_peer *peer;
  td_waker waker;
  td_credentials credentials;
  td_decoder *decoder; // Made for the first op.
  td_watcher *watch;
  uint64_t watch_view;   // The principal's `view`, if that watch covers more than it may read.
  uint64_t follower;     // The life of the follower whose watch that is, or 0.
  uint64_t told_news;    // The count of news of following when that follower was last answered.
  td_bytes shares;       // An array of the GPU bundles that it holds.
  td_bytes reservations; // An array of td_reserved.
  uint64_t last_reservation;
  td_transfer overwriting; // Of the latest reservation that is for a plain send.
  td_take take;
  td_party *party; // Made for the first request that needs it.
  bool has_failed; // The last request that has ended.
  td_pace pace;
  uint64_t saved; // The bytes that encoded blocks have kept off the wire.

  td_op_kind kind;
  uint64_t started; // On td_steady_now's clock; 0 between requests.
  uint64_t ended;   // When the last request ended.
  bool is_waiting;  // The request waits, and its clock starts anew when it goes on.
  atomic_bool is_cancelled;
  bool may_block; // Whether this is a worker thread.
  td_lane lane;   // The call's jobs get `lane` and `job_key`; see td_job.
  uint64_t job_key;
  bool has_changed; // The store or the functions have changed, so it is too late to refuse.
  bool has_effects; // A function has begun to run that may publish bundles or write files.
  td_deed deed;     // Zeroed unless it has a name, which needs an audit log.
  td_transfer transfer;
  td_quota_hold hold; // Of an op or a copy in flight.
  td_watcher *waiter;
  td_watcher *awaited;
  struct td_computation *computation; // Cancelled if the call ends first.
  uint64_t deadline;                  // On td_steady_now's clock; 0 until the first wait.
  td_arena arena;                     // Holds the request and the reply.
  Tensord__V1__Reply reply;
  td_error error;
} td_call;

void td_call_init(td_call *call, const td_service *service, td_peer *peer);
void td_call_fini(td_call *call);

// Starts the request's clock, or starts it anew. A computation's time counts, though.
void td_call_begin(td_call *call, td_op_kind kind);

// As td_call_begin, for a request that is read straight after the last has ended, which spares a
// look at the clock.
void td_call_follow(td_call *call, td_op_kind kind);

// Counts the request, if one has begun, and gets ready for the next.
void td_call_end(td_call *call, td_code code);

// Call it on the loop, before anything is allocated for a request. See td_peer_ops.
TD_MUST_USE static inline td_code td_call_admit(td_call *call) {
  return call->peer->ops->admit(call->peer, &call->credentials, &call->error);
}

// Fails with TD_CANCELLED if nobody would get the answer. It makes a system call.
TD_MUST_USE td_code td_call_check_wanted(td_call *call);

// Who the admitted peer is. The next td_call_admit may release it.
static inline const td_principal *td_call_principal(const td_call *call) {
  return call->credentials.principal;
}

// The quota that the peer's changes must keep to, or NULL. It lasts as the principal does.
static inline td_quota *td_call_quota(const td_call *call) {
  return call->credentials.principal->quota;
}

// Decides whether the admitted peer may do this to a name, or with NULL to every name. Fails with
// TD_PERMISSION_DENIED, and has that logged. If the call goes on to change something, the audit is
// told of the last name that it was allowed to write. service/authorize.h has the other checks.
TD_MUST_USE td_code td_call_authorize(td_call *call, td_access action, const char *name);

// Lets other takers have the version that the call holds, if it holds one.
void td_call_end_take(td_call *call);

// Sends the call's jobs to the lane for this action on this device, which may be NULL.
void td_call_choose_lane(td_call *call, td_access action, const td_device *device);

// As td_call_choose_lane, for a change to a name, which touches the name's own device too.
void td_call_choose_lane_for_change(td_call *call, const char *name, const td_device *device);

// Returns TD_WOULD_BLOCK for a change to a name. The job waits for others on the name with no
// thread.
TD_MUST_USE td_code td_call_queue_change(td_call *call, const char *name, const td_device *device);

// Returns TD_WOULD_BLOCK for work on a name's data whose result all its readers share. One such job
// runs at a time, and the others wait with no thread.
TD_MUST_USE td_code td_call_queue_shared_read(td_call *call, const char *name);

// Counts that `size` bytes of data have travelled as an encoded block of `block_size`.
void td_call_count_block(td_call *call, uint64_t size, uint64_t block_size);

// Starts a job in the call's lane.
void td_call_start_job(td_call *call, td_job *job);

// Has the arena, which must be empty, draw on td_request_allocator for this size. A send's large
// header evicts, as its data does.
void td_call_size_arena(td_call *call, uint64_t request_size);

// Decodes a request into the arena. It must be the first thing done with a call.
TD_MUST_USE td_code td_call_unpack(td_call *call, const ProtobufCMessageDescriptor *descriptor,
                                   td_span bytes, void *out_message);

// Refuses a message that has a field we do not know: to ignore it might break a promise that the
// sender believes it has been given.
TD_MUST_USE td_code td_call_check_known(td_call *call, const ProtobufCMessage *message);

// These two are td_field_text and td_copy_text_field, with the call's arena and error.
TD_MUST_USE static inline td_code td_call_text(td_call *call, ProtobufCBinaryData field,
                                               const char **out_text) {
  return td_field_text(field, out_text, &call->error);
}

TD_MUST_USE static inline td_code td_call_copy_text(td_call *call, const char *text,
                                                    ProtobufCBinaryData *out_field) {
  return td_copy_text_field(text, &call->arena, out_field, &call->error);
}

// Allocates an array in the arena; NULL means TD_RESOURCE_EXHAUSTED.
static inline void *td_call_allocate(td_call *call, size_t count, size_t item_size) {
  return td_arena_allocate(&call->arena, count, item_size, &call->error);
}

// Returns TD_WOULD_WAIT or, `wait_ms` after it first did, TD_DEADLINE_EXCEEDED. The message then
// goes on with the call's last.
TD_MUST_USE td_code td_call_wait(td_call *call, td_watcher *watcher, int64_t wait_ms);

// As td_call_wait, to wait for any news of a name.
TD_MUST_USE td_code td_call_wait_for_name(td_call *call, const char *name, int64_t wait_ms);

// Returns TD_WOULD_WAIT, to wait for nothing but this time on td_steady_now's clock.
TD_MUST_USE td_code td_call_sleep(td_call *call, uint64_t until);

// After TD_WOULD_WAIT: returns false if the wait is over. Otherwise the waker is called when it is.
bool td_call_arm(td_call *call);

// A transport calls this whenever it has done all that it can for the call. `moved` counts the
// bytes that have come from the peer and gone to it.
void td_call_rest(td_call *call, bool awaits_peer, uint64_t moved);

// Call this before taking `size` bytes of the pool for a request. It holds a send's quota, and
// evicts and has stalled transfers give way, or returns TD_WOULD_BLOCK. It may refuse, and the
// allocation may still fail.
TD_MUST_USE td_code td_call_make_room(td_call *call, uint64_t size);

static inline void td_call_report_commit(td_call *call, td_commit commit) {
  call->reply.version = commit.version;
  call->reply.replaced = commit.replaced;
}

// Returns the code for a call that is cut off with `code`, which promises that nothing was done.
// If the call has effects, that promise cannot be made, and the code is TD_UNKNOWN.
TD_MUST_USE td_code td_call_cut_off(td_call *call, td_code code);

// Turns the reply into the report of a failure.
void td_call_refuse(td_call *call, td_code code);

#endif
