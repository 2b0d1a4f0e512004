// The kept versions of one name, described so that those of two places can be compared.
#ifndef TD_CLI_SYNC_HISTORY_H
#define TD_CLI_SYNC_HISTORY_H

#include "tensord/format.h"

enum { TD_DIGEST_DIGITS = 32, TD_CONTENT_ID_SIZE = TD_DIGEST_DIGITS + 1 + 16 };

// A version's digest, a hyphen, and a hash of what the digest leaves out: the order of the tensors,
// and the metadata. It is empty for a damaged version.
typedef struct td_content_id {
  char text[TD_CONTENT_ID_SIZE + 1];
} td_content_id;

td_content_id td_content_id_make(const char *digest, const td_contents *contents);

// Whether the text starts with an id.
bool td_starts_with_content_id(const char *text);

typedef struct td_sync_version {
  uint64_t number;
  td_content_id content;
  const char *device; // Such as "CPU:0".
  uint64_t keep;
  uint64_t expires; // In microseconds since 1970; 0 for never.
  bool is_evictable;
} td_sync_version;

typedef struct td_sync_history {
  td_sync_version *versions; // Oldest first.
  size_t count;              // 0 if the name has no bundle.
} td_sync_history;

// The history must not be empty.
static inline const td_sync_version *td_sync_current(td_sync_history history) {
  return &history.versions[history.count - 1];
}

// Whether the versions have the same content, and the current ones the same device, keep,
// expiry and mark for eviction.
bool td_sync_is_same(td_sync_history held, td_sync_history wanted);

// Whether `held` is `wanted`, or the start of it. Then nothing need be lost to make it `wanted`.
bool td_sync_leads_to(td_sync_history held, td_sync_history wanted);

// Whether a daemon that has `held` ends with no more than `wanted` once it has been sent the
// versions of `wanted` from `first` on, each with its keep.
bool td_sync_drops_rest(td_sync_history held, td_sync_history wanted, size_t first);

// How many of the oldest versions of `wanted` need not be sent to a daemon that has `held`.
size_t td_sync_count_present(td_sync_history held, td_sync_history wanted);

#endif
