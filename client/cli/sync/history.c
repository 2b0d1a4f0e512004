#include "client/cli/sync/history.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/hash.h"
#include "base/numbers.h"

static uint64_t hash_text(const char *text, uint64_t seed) {
  return td_hash(text, strlen(text) + 1, seed);
}

td_content_id td_content_id_make(const char *digest, const td_contents *contents) {
  uint64_t hash = 0;
  for (size_t i = 0; i < contents->count; i++)
    hash = hash_text(contents->tensors[i].name, hash);
  for (size_t i = 0; i < contents->metadata_count; i++)
    hash = hash_text(contents->metadata[i].value, hash_text(contents->metadata[i].key, hash));
  td_content_id id;
  snprintf(id.text, sizeof id.text, "%.32s-%016" PRIx64, digest, hash);
  return id;
}

bool td_starts_with_content_id(const char *text) {
  static const char digits[] = "0123456789abcdef";
  return strspn(text, digits) == TD_DIGEST_DIGITS && text[TD_DIGEST_DIGITS] == '-' &&
         TD_DIGEST_DIGITS + 1 + strspn(text + TD_DIGEST_DIGITS + 1, digits) == TD_CONTENT_ID_SIZE;
}

// Whether the newest `count` versions of `held` have the content of the oldest of `wanted`.
static bool overlaps(td_sync_history held, td_sync_history wanted, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (strcmp(held.versions[held.count - count + i].content.text,
               wanted.versions[i].content.text) != 0)
      return false;
  }
  return true;
}

bool td_sync_is_same(td_sync_history held, td_sync_history wanted) {
  if (held.count != wanted.count || !overlaps(held, wanted, held.count)) return false;
  const td_sync_version *a = td_sync_current(held);
  const td_sync_version *b = td_sync_current(wanted);
  return a->keep == b->keep && a->expires == b->expires && a->is_evictable == b->is_evictable &&
         strcmp(a->device, b->device) == 0;
}

bool td_sync_leads_to(td_sync_history held, td_sync_history wanted) {
  return held.count < wanted.count ? overlaps(held, wanted, held.count)
                                   : td_sync_is_same(held, wanted);
}

bool td_sync_drops_rest(td_sync_history held, td_sync_history wanted, size_t first) {
  size_t count = held.count;
  for (size_t i = first; i < wanted.count; i++)
    count = td_min(count + 1, wanted.versions[i].keep);
  return count <= wanted.count;
}

size_t td_sync_count_present(td_sync_history held, td_sync_history wanted) {
  if (td_sync_is_same(held, wanted)) return wanted.count;
  size_t count = td_min(held.count, wanted.count - 1);
  while (count > 0 && !(overlaps(held, wanted, count) && td_sync_drops_rest(held, wanted, count)))
    count--;
  return count;
}
