// A quota bounds what the names under some prefixes hold, for the commits that bring it in their
// terms. It counts the kept versions and the queues' items on every device, whoever sent them, and
// the sends in flight. All of that follows from the names, so nothing has to be saved.
//
// Any thread may call these functions, without the store's lock.
#ifndef TD_STORE_QUOTA_H
#define TD_STORE_QUOTA_H

#include "store/store.h"

typedef struct td_quota td_quota;

// `owner` is for messages. There must be at least one prefix, and "" covers every name. Quotas that
// have a prefix in common share its count. The store must outlast the quota.
TD_MUST_USE td_code td_quota_create(td_store *store, const char *owner, const char *const *prefixes,
                                    size_t count, uint64_t limit, td_quota **out_quota,
                                    td_error *error);

// Both accept NULL.
td_quota *td_quota_retain(td_quota *quota);
void td_quota_release(td_quota *quota);

uint64_t td_quota_limit(const td_quota *quota);
uint64_t td_quota_used(td_quota *quota);

// The part of a quota that one send in flight takes. Starts zeroed.
typedef struct td_quota_hold {
  td_quota *quota; // Retained, or NULL if nothing has been held.
  struct td_account *account;
  uint64_t size;
} td_quota_hold;

// Has the hold cover a bundle like this one, which is to be committed to `name` on these terms,
// which have a quota. Fails with TD_RESOURCE_EXHAUSTED if the quota would be passed once the commit
// has dropped what it replaces, even after evictions. Those need terms that `may_block`, or this
// returns TD_WOULD_BLOCK.
TD_MUST_USE td_code td_quota_hold_bundle(td_quota_hold *hold, const char *name,
                                         const td_bundle *bundle, td_device *device, td_terms terms,
                                         td_error *error);

// Has the hold cover `size` bytes that are on their way to a name which is not yet known. They may
// replace all that is kept, so only the other sends in flight count against them.
TD_MUST_USE td_code td_quota_hold_unnamed(td_quota_hold *hold, td_quota *quota, uint64_t size,
                                          td_error *error);

// Gives the room back, and leaves the hold zeroed.
void td_quota_hold_end(td_quota_hold *hold);

// td_store_commit, for terms that have a quota and are no update.
TD_MUST_USE td_code td_quota_commit(td_bundle *bundle, td_device *device, td_terms terms,
                                    td_commit *out_commit, td_error *error);

#endif
