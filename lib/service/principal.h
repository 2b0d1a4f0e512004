// A principal is who an admitted peer is, and what it may do. It never changes: a reload makes new
// ones. Any thread may use one that it holds.
#ifndef TD_SERVICE_PRINCIPAL_H
#define TD_SERVICE_PRINCIPAL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/prefixes.h"
#include "tensord/store.h"

typedef enum td_access { TD_TO_READ, TD_TO_WRITE, TD_ACCESSES } td_access;

typedef struct td_principal {
  atomic_size_t references; // 0 for one that is never freed.
  size_t size;
  const char *name;       // Empty for a peer that is admitted by its address or its user alone.
  uint64_t quota_size;    // 0 for no limit.
  struct td_quota *quota; // NULL if it has no limit or nothing to write, or has no store yet.
  uint64_t view;          // A hash of the prefixes that it may read; 0 if it may read every name.
  bool has_every_name[TD_ACCESSES];
  td_prefixes prefixes[TD_ACCESSES]; // What it may write, it may read too.
} td_principal;

// Has every right, and no name.
extern const td_principal td_trusted_peer;

// A right to the names that start with `prefix`.
typedef struct td_grant {
  const char *prefix;
  td_access access;
} td_grant;

typedef struct td_principal_plan {
  const char *name;
  uint64_t quota_size;
  td_grant *grants; // These get sorted.
  size_t grant_count;
} td_principal_plan;

// Copies all that it needs of the plan.
TD_MUST_USE td_code td_principal_create(const td_principal_plan *plan,
                                        const td_principal **out_principal, td_error *error);

// Gives the principal its quota in the store, which must outlast it, and if it has prefixes has the
// store keep names apart. No other thread may have the principal yet.
TD_MUST_USE td_code td_principal_attach(const td_principal *principal, td_store *store,
                                        td_error *error);

// Both functions accept NULL. The store's lock must not be held.
const td_principal *td_principal_retain(const td_principal *principal);
void td_principal_release(const td_principal *principal);

// Returns whether the principal may do this to a name. That is also whether it may to every name
// which starts so.
static inline bool td_principal_may(const td_principal *principal, td_access access,
                                    const char *name) {
  return principal->has_every_name[access] || td_prefixes_cover(principal->prefixes[access], name);
}

// Returns the prefixes of those names that start with `*prefix` and that the principal may read.
// The result may point to `prefix`.
td_prefixes td_principal_narrow(const td_principal *principal, const char *const *prefix);

#endif
