// What is known of one daemon's following of one source. A daemon has this for itself, and hears it
// from its followers.
#ifndef TD_SERVICE_FOLLOW_FOLLOWER_H
#define TD_SERVICE_FOLLOW_FOLLOWER_H

#include <stdbool.h>

#include "base/limits.h"
#include "base/memory/arena.h"
#include "tensord/v1/tensord.pb-c.h"

enum { TD_MAX_LACKS = 32 };

// Room for any address. Whatever a peer sends is escaped and cut to fit.
typedef struct td_address_text {
  char text[272];
} td_address_text;

td_address_text td_address_text_of(ProtobufCBinaryData field);

// See Progress in tensord.proto.
typedef struct td_follow_progress {
  size_t mark_count;
  struct td_mark {
    uint64_t life;
    uint64_t position;
  } marks[TD_MAX_UPSTREAM];
  size_t lack_count;
  struct td_lack {
    uint64_t name_hash;
    uint64_t version;
  } lacks[TD_MAX_LACKS];
} td_follow_progress;

typedef struct td_mark td_mark;

// Returns NULL if the progress has no mark for that daemon.
const td_mark *td_follow_progress_find(const td_follow_progress *progress, uint64_t life);

// Of two marks for one daemon, the later stays. These two return false if there is no room.
bool td_follow_progress_add_mark(td_follow_progress *progress, td_mark mark);
bool td_follow_progress_add_lack(td_follow_progress *progress, const char *name, uint64_t version);

// Where `other` has lacks that do not fit, its marks are added with no position.
void td_follow_progress_merge(td_follow_progress *progress, const td_follow_progress *other);

// Whether the follower has a version, whose commit is at `mark` in some daemon's feed.
bool td_follow_progress_has(const td_follow_progress *progress, td_mark mark, const char *name,
                            uint64_t version);

// Prefixes are compared by their hashes, which keeps a follower's report small.
typedef struct td_prefix_hashes {
  size_t count; // 0 stands for every name.
  struct td_prefix_hash {
    uint64_t size;
    uint64_t hash;
  } items[TD_MAX_FOLLOWED_PREFIXES];
} td_prefix_hashes;

void td_prefix_hashes_add(td_prefix_hashes *prefixes, const char *prefix);
bool td_prefix_hashes_cover(const td_prefix_hashes *prefixes, const char *name);

// Gives a number that is the same for the same prefixes, in any order.
uint64_t td_prefix_hashes_sum(const td_prefix_hashes *prefixes);

// See Follower in tensord.proto. Times are on td_steady_now's clock, and 0 stands for none.
typedef struct td_follower {
  uint64_t life;
  uint64_t source_life;
  td_address_text name;
  td_address_text source;
  td_address_text relay;
  bool offers_relay;
  bool is_connected;
  bool is_ready;
  bool is_failing;
  uint64_t behind_since;
  uint64_t failed_at;
  td_error error;
  td_prefix_hashes prefixes;
  td_follow_progress progress;
} td_follower;

uint64_t td_follower_lag_ms(const td_follower *follower);

// These two fail with TD_INVALID_ARGUMENT past a limit. `message` may be NULL for no progress.
TD_MUST_USE td_code td_follow_progress_read(const Tensord__V1__Progress *message,
                                            td_follow_progress *out_progress, td_error *error);
TD_MUST_USE td_code td_follower_read(const Tensord__V1__Follower *message,
                                     td_follower *out_follower, td_error *error);

// These two make a message in the arena, or return NULL if memory is short. Only a report needs a
// follower's prefixes and progress.
Tensord__V1__Progress *td_follow_progress_write(const td_follow_progress *progress, td_arena *arena,
                                                td_error *error);
Tensord__V1__Follower *td_follower_write(const td_follower *follower, bool is_for_report,
                                         td_arena *arena, td_error *error);

#endif
