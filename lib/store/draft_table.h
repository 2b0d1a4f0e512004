// The inside of the drafts, for draft.c, writer.c and the store.
#ifndef TD_STORE_DRAFT_TABLE_H
#define TD_STORE_DRAFT_TABLE_H

#include <bsd/sys/tree.h>

#include "base/memory/arena.h"
#include "base/timeout.h"
#include "device/upload.h"
#include "store/draft.h"
#include "store/quota.h"

// The table's lock guards a part, but for `upload`, which is its writer's while it has one.
typedef struct td_part {
  LIST_ENTRY(td_part) link; // Among the draft's parts.
  RB_ENTRY(td_part) node;   // Among the draft's parts that have keys.
  td_draft *draft;
  uint64_t key;
  td_arena arena; // Holds its boxes.
  td_upload upload;
  bool has_writer;
  bool is_complete;
  td_transfer *transfer; // The writer's transfer, or NULL once the writer is leaving.
  td_waker waker;
  td_timeout lease; // Runs while the part's writer is lost.
} td_part;

typedef enum td_draft_state { TD_DRAFT_OPEN, TD_DRAFT_COMMITTING, TD_DRAFT_ENDED } td_draft_state;

struct td_draft {
  atomic_uint references;
  td_store *store;
  uint64_t id;
  uint64_t lease_ms;
  td_bundle *bundle;
  td_terms terms;
  td_quota_hold hold;

  // Checking boxes can take long, so what they have claimed has a lock of its own.
  pthread_mutex_t claims_lock;
  struct td_box_claims *claims; // NULL, or one for each tensor.
  bool is_claimed_whole;
  bool is_lent; // Only a part that is not complete can set it, so the commit needs no lock.

  // The table's lock guards the rest.
  RB_ENTRY(td_draft) node;
  _Atomic td_draft_state state;
  const char *why_ended;
  LIST_HEAD(, td_part) parts;
  RB_HEAD(td_part_tree, td_part) keyed_parts;
  size_t writer_count;
  uint64_t covered;
  td_timeout lease; // This runs, and `idle` is listed, while the draft has no writer.
  td_transfer idle;
};

// The boxes of one tensor that parts have.
typedef struct td_box_claims {
  size_t count;
  struct td_box_claim {
    const td_box *box;
    const struct td_box_claim *next;
  } const *first;
} td_box_claims;

typedef struct td_draft_table {
  pthread_mutex_t lock;                  // Take it before the transfers' and the store's.
  RB_HEAD(td_draft_tree, td_draft) open; // Has a reference to each draft that has an id.
  size_t count;
  struct td_draft_outcome *outcomes; // A ring of the last to have ended, made on first use.
  size_t outcome_count;
} td_draft_table;

void td_draft_table_init(td_draft_table *table);
void td_draft_table_fini(td_store *store);

// Aborts the drafts that must give way, and with `checks_leases` those whose leases have run out.
void td_draft_table_sweep(td_store *store, bool checks_leases);

// Takes a complete draft's file back from its borrowers, and gives a bundle with the draft's data
// that nobody else can change. It may block.
TD_MUST_USE td_code td_draft_take_back(td_draft *draft, td_bundle **out_bundle, td_error *error);

// The functions below are called with the table's lock held, and a reference of the caller's own.

// Ends the draft: with a commit, or else for the reason in `why`.
void td_draft_end(td_draft *draft, td_commit commit, const char *why);

// Starts or stops the draft's lease, after its number of writers has changed.
void td_draft_count_writers(td_draft *draft, size_t count);

td_part *td_draft_find_part(td_draft *draft, uint64_t key);
void td_draft_add_part(td_draft *draft, td_part *part);

// Frees a part that is not in a draft. Accepts NULL.
void td_part_destroy(td_part *part);

TD_MUST_USE td_code td_draft_fail_ended(const td_draft *draft, td_error *error);

#endif
