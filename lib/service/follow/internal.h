// The inside of the following, for the files of this folder.
#ifndef TD_SERVICE_FOLLOW_INTERNAL_H
#define TD_SERVICE_FOLLOW_INTERNAL_H

#include "base/hash.h"
#include "delta/digest.h"
#include "service/follow/catalog.h"
#include "service/follow/route.h"
#include "service/follow/spool.h"
#include "store/store.h"

// Calls wait on these two as on names, which no bundle can have.
#define TD_NEWS_FOR_RELAYS "\1relays"
#define TD_NEWS_OF_REPORTS "\1reports"

// A peer that is silent for so many microseconds, outside a transfer, counts as lost.
enum { TD_CONTROL_PATIENCE = 10000000 };

// One daemon that this one follows. It has a thread that follows, and one that reports.
typedef struct td_follow_source {
  td_following *following;
  const char *address;
  pthread_t threads[2];
  size_t thread_count;
  td_catalog catalog;

  // Only the thread that follows uses this group.
  td_uplink control; // For the feed, for digests and for small versions.
  td_relay_route route;
  uint64_t watching;  // The opening of `control` that has the feed's watch.
  td_mark told;       // How far the source has told of its changes.
  uint64_t remind_at; // When a failure that lasts is logged again.
  td_code lost_with;  // The code with which the source was last lost.
  uint64_t audited_at;
  bool is_listing;
  bool is_source_ready;
  td_follow_progress upstream; // The source's own, when it last had no more to tell.

  // The following's lock guards the rest. Only the thread that follows changes it.
  td_follower state;
  uint64_t state_changes;
  td_address_text origin;
  const char *receiving; // The name of the large version that is being received, or NULL.
  td_spool *arriving;    // That version's spool, if it can be relayed.
} td_follow_source;

struct td_following {
  td_guard guard;
  const td_service *service;
  atomic_bool is_stopping;
  atomic_uint_least64_t news;        // Counts the changes to what a Source message tells.
  atomic_uint_least64_t received_at; // When data last arrived, on td_steady_now's clock.
  // The lock guards the members below. Take it before a catalog's, and never with the store's. The
  // sources' threads may read the settings without it.
  pthread_mutex_t lock;
  pthread_cond_t has_changed;
  td_arena arena; // Holds the settings' texts.
  td_follow_settings settings;
  td_follow_source *sources;
  td_roster roster;
  struct td_recent *fingerprints; // Both are made on first use.
  struct td_recent *removals;
};

// The bound leaves the store's counter room to go on from any version that it is given.
static inline bool td_is_followable_version(uint64_t version) {
  return version > 0 && version < INT64_MAX / 2;
}

// All by which a copy is known to be the version that its source has.
typedef struct td_fingerprint {
  td_digest digest;
  uint64_t description_hash; // See Reply in tensord.proto.
} td_fingerprint;

static inline td_fingerprint td_fingerprint_of(const td_bundle *bundle, td_digest digest) {
  td_span texts = td_bundle_texts(bundle);
  uint64_t seed = bundle->expires + ((uint64_t)bundle->keep << 52);
  return (td_fingerprint){digest, td_hash(texts.data, texts.size, seed)};
}

// following.c

bool td_has_any_prefix(const char *name, const char *const *prefixes, size_t count);

// Tells this daemon's followers, and the relays that wait, to look again.
void td_following_announce(td_following *following);

// Gives the progress of all the sources together. The caller holds the lock.
void td_following_sum_progress(const td_following *following, td_follow_progress *out_progress);

// Sleeps until the time on td_steady_now's clock or any change. The caller holds the lock.
void td_following_await_change(td_following *following, uint64_t until);

// Sleeps for about so many microseconds, or until the following stops.
void td_following_pause(td_following *following, uint64_t microseconds);

// recent.c has two small tables, in which a new entry takes the place of an old one at random.

// A referred follower asks for a digest that its source gave out a moment ago. The version may have
// been replaced by then.
void td_following_note_fingerprint(td_following *following, const td_bundle *bundle,
                                   td_fingerprint fingerprint);
bool td_following_recall_fingerprint(td_following *following, const char *name, uint64_t version,
                                     td_fingerprint *out_fingerprint);

// Of two sources, the slower may still offer a version whose removal the other has told of.
void td_following_note_removal(td_following *following, const char *name, uint64_t version);
bool td_following_has_removed(td_following *following, const char *name, uint64_t version);

void td_following_forget_recent(td_following *following);

// source.c, reporter.c and apply.c

// These two are the threads' functions, and take a td_follow_source.
void *td_source_follow(void *source);
void *td_source_report(void *source);

// Records and logs a failure. One that `is_lasting` leaves the follower failing until its next
// round.
void td_source_note_failure(td_follow_source *source, const td_error *cause, bool is_lasting);

// Reports the source's state, and the followers that have changed since `inout_since`.
TD_MUST_USE td_code td_source_send_report(td_follow_source *source, td_uplink *uplink,
                                          uint64_t *inout_since, td_error *error);

// Makes records pending again whose copies have been damaged, lost or removed here. Each call looks
// at the next few thousand.
void td_source_audit(td_follow_source *source);

// Tries once to act on each pending record that is due. It fails only if the source is lost.
TD_MUST_USE td_code td_source_apply(td_follow_source *source, td_error *error);

#endif
