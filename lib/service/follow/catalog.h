// A catalog has what one source has told of each of its names, and which of those this daemon has
// yet to act on. Only the source's thread changes it.
#ifndef TD_SERVICE_FOLLOW_CATALOG_H
#define TD_SERVICE_FOLLOW_CATALOG_H

#include <bsd/sys/tree.h>
#include <pthread.h>
#include <sys/queue.h>

#include "base/memory/pool.h"
#include "tensor/bundle.h"
#include "tensord/v1/tensord.pb-c.h"

typedef struct td_record {
  const char *name; // Its text follows the struct.
  td_allocator *allocator;
  RB_ENTRY(td_record) node;
  TAILQ_ENTRY(td_record) link;
  uint64_t version;    // The source's, or 0 if it has none.
  uint64_t arriving;   // A later version that the source is receiving. It is asked for once.
  uint64_t removed_at; // Versions below this one have been removed.
  uint64_t size;
  uint64_t expires;
  uint64_t listing; // The number of the latest listing that had the name.
  uint64_t retry_at;
  uint8_t failures; // In a row.
  uint8_t aborts;   // In a row.
  bool is_pending;
  bool is_new;      // See BundleInfo in tensord.proto.
  bool has_matched; // This daemon's copy has been this source's, in the source's present life.
  atomic_bool is_outdone; // This daemon keeps a higher version than the source has had.
  char device[TD_SHORT_DEVICE_NAME_SIZE];
} td_record;

typedef struct td_catalog {
  td_pool *pool;
  pthread_mutex_t lock; // Lets other threads read `records` and `is_complete`.
  RB_HEAD(td_record_tree, td_record) records;
  bool is_complete;                // A listing has ended.
  TAILQ_HEAD(, td_record) pending; // In the order of the source's changes.
  uint64_t listing;                // Counts the listings.
  td_record *next_in_turn;
} td_catalog;

void td_catalog_init(td_catalog *catalog, td_pool *pool);

// Empties the catalog, for a source that has restarted. It may be used again.
void td_catalog_clear(td_catalog *catalog);

// Takes note of a commit, a removal or a version that `is_arriving`. The name has been checked.
TD_MUST_USE td_code td_catalog_add(td_catalog *catalog, const char *name,
                                   const Tensord__V1__BundleInfo *change, bool is_arriving,
                                   td_error *error);

// Ends a listing. The names that it lacked were removed by the time of `position`.
void td_catalog_end_listing(td_catalog *catalog, uint64_t position);

// Says that nothing is left to do for the record, which is freed if its name has been removed.
void td_catalog_settle(td_catalog *catalog, td_record *record);

void td_catalog_make_pending(td_catalog *catalog, td_record *record);

// Gives each record in turn, and NULL after the last. It then starts again.
td_record *td_catalog_take_turn(td_catalog *catalog);

// Whether the source is known not to have the name, or not this daemon's version of it. Any thread
// may ask.
bool td_catalog_lacks(td_catalog *catalog, const char *name);

#endif
