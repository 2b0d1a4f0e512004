// An arrival is one version on its way into a follower's store. It is a send that the daemon makes
// to itself, so the data gets the same checks and takes the same paths as a client's. The arrival
// also keeps a spool for the daemon's own followers, and works out the digest.
#ifndef TD_SERVICE_FOLLOW_ARRIVAL_H
#define TD_SERVICE_FOLLOW_ARRIVAL_H

#include "service/follow/internal.h"
#include "service/store/send.h"
#include "store/deltas/hasher.h"

// What a follower is about to ask for.
typedef struct td_wanted {
  td_record *record;
  uint64_t size;       // What the source has told of.
  td_bundle *held;     // This daemon's current version of the name, or NULL.
  uint64_t newer_than; // Any version above this will do.
} td_wanted;

// Whether the held version and its history must go before this one is committed. A name's versions
// must rise, and must all be from its origin.
static inline bool td_starts_anew(const td_wanted *wanted, uint64_t version) {
  return wanted->held && (wanted->held->version >= version || !td_bundle_is_followed(wanted->held));
}

typedef struct td_arrival {
  td_peer peer;
  td_follow_source *source;
  const td_wanted *wanted;
  td_call call; // Its arena is for the description.
  td_send_state send;
  uint64_t version; // 0 until the arrival has begun.
  uint64_t size;
  uint64_t offset;
  td_spool *spool;
  td_hasher *hasher;
} td_arrival;

void td_arrival_init(td_arrival *arrival, td_follow_source *source, const td_wanted *wanted);

// Drops whatever has not been committed.
void td_arrival_fini(td_arrival *arrival);

// The functions below put the cause of a failure in the call's error. TD_INVALID_ARGUMENT means
// that the peer has sent what cannot be, and TD_FAILED_PRECONDITION that a patch does not fit the
// held version. After a failure the arrival cannot go on.

// Reserves the room. `description` is in the call's arena, and has all its pages' entries.
TD_MUST_USE td_code td_arrival_begin(td_arrival *arrival,
                                     const Tensord__V1__BundleInfo *description);

// These two take the next `size` bytes of a chunk of bare data, and a whole chunk that is a block.
TD_MUST_USE td_code td_arrival_add_data(td_arrival *arrival, td_chunk *chunk, size_t size);
TD_MUST_USE td_code td_arrival_add_block(td_arrival *arrival, td_chunk *chunk);

// Call it once all the data has come. Fails with TD_ABORTED if the name has changed meanwhile.
TD_MUST_USE td_code td_arrival_commit(td_arrival *arrival, const Tensord__V1__Reply *fingerprint);

#endif
