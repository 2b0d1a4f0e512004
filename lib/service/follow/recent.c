#include <string.h>

#include "base/hash.h"
#include "base/memory/allocator.h"
#include "service/follow/internal.h"

enum { SLOTS = 4096 };

struct td_recent {
  uint64_t key;
  uint64_t version;
  td_fingerprint fingerprint;
};

static void put(td_following *following, struct td_recent **table, struct td_recent entry) {
  pthread_mutex_lock(&following->lock);
  if (!*table) *table = td_allocate_zeroed(NULL, SLOTS * sizeof entry, NULL);
  if (*table) (*table)[entry.key % SLOTS] = entry;
  pthread_mutex_unlock(&following->lock);
}

// Gives a zeroed entry if the table lacks the key.
static struct td_recent get(td_following *following, struct td_recent *const *table, uint64_t key) {
  struct td_recent entry = {0};
  pthread_mutex_lock(&following->lock);
  if (*table && (*table)[key % SLOTS].key == key) entry = (*table)[key % SLOTS];
  pthread_mutex_unlock(&following->lock);
  return entry;
}

static uint64_t key_of(const char *name, uint64_t version) {
  return td_hash(name, strlen(name), version);
}

void td_following_note_fingerprint(td_following *following, const td_bundle *bundle,
                                   td_fingerprint fingerprint) {
  uint64_t key = key_of(td_bundle_name(bundle), bundle->version);
  put(following, &following->fingerprints, (struct td_recent){key, bundle->version, fingerprint});
}

bool td_following_recall_fingerprint(td_following *following, const char *name, uint64_t version,
                                     td_fingerprint *out_fingerprint) {
  struct td_recent entry = get(following, &following->fingerprints, key_of(name, version));
  *out_fingerprint = entry.fingerprint;
  return entry.version;
}

void td_following_note_removal(td_following *following, const char *name, uint64_t version) {
  put(following, &following->removals,
      (struct td_recent){.key = key_of(name, 0), .version = version});
}

bool td_following_has_removed(td_following *following, const char *name, uint64_t version) {
  return get(following, &following->removals, key_of(name, 0)).version > version;
}

void td_following_forget_recent(td_following *following) {
  td_deallocate(NULL, following->fingerprints, SLOTS * sizeof *following->fingerprints);
  td_deallocate(NULL, following->removals, SLOTS * sizeof *following->removals);
}
