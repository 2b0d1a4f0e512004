// A spool has the recent data of a version that is arriving, in the form in which it arrived, so
// that other followers can be sent it before the commit. One thread fills it, and any may read it.
#ifndef TD_SERVICE_FOLLOW_SPOOL_H
#define TD_SERVICE_FOLLOW_SPOOL_H

#include <bsd/sys/tree.h>
#include <pthread.h>

#include "base/memory/pool.h"
#include "tensor/bundle.h"

// One encoded block, or some bare data, which may still be growing.
typedef struct td_chunk {
  RB_ENTRY(td_chunk) node;
  atomic_uint references;
  td_allocator *allocator;
  uint64_t made_at;
  uint64_t offset;  // In the version's data.
  uint64_t covered; // How much of that data the chunk stands for so far.
  bool is_block;
  size_t capacity; // A block fills all of it.
  uint8_t bytes[];
} td_chunk;

typedef struct td_spool {
  atomic_uint references;
  td_pool *pool;
  td_bundle *description; // It has no data. NULL if nobody is to read the spool.
  uint64_t base_version;  // The version that the patches apply to, or 0.
  uint64_t began;
  pthread_mutex_t lock; // Guards the members below, and each chunk's `covered`.
  RB_HEAD(td_chunk_tree, td_chunk) chunks;
  uint64_t memory;
  uint64_t end;    // How much of the data has arrived.
  uint64_t passed; // How much of it the foremost reader has had.
  bool has_ended;
} td_spool;

// Retains the description. Returns NULL if memory is short.
td_spool *td_spool_create(td_pool *pool, td_bundle *description, uint64_t base_version,
                          td_error *error);

// These three accept NULL.
td_spool *td_spool_retain(td_spool *spool);
void td_spool_release(td_spool *spool);
void td_chunk_release(td_chunk *chunk);

// Filling

// Gives a chunk for the data at the spool's end, which the caller releases. Returns NULL if memory
// is short.
td_chunk *td_spool_create_chunk(td_spool *spool, size_t capacity, bool is_block, td_error *error);

// Lets readers have `size` more bytes of the version's data, for which the chunk now stands.
void td_spool_extend(td_spool *spool, td_chunk *chunk, uint64_t size);

// Call it once the version has been committed or given up. It drops the data, so that a reader
// which stalls holds none.
void td_spool_end(td_spool *spool);

// Reading

typedef struct td_spooled {
  td_chunk *chunk; // The reader releases it.
  td_span bytes;
  uint64_t covered;
} td_spooled;

// Gives the block that starts at `offset`, or else up to `limit` bytes of bare data. Returns
// TD_WOULD_WAIT if they have yet to arrive, and TD_NOT_FOUND if the spool will never have them.
TD_MUST_USE td_code td_spool_read(td_spool *spool, uint64_t offset, uint64_t limit,
                                  td_spooled *out_piece);

bool td_spool_has_ended(td_spool *spool);

// Returns how much of the data has arrived.
uint64_t td_spool_covered(td_spool *spool);

#endif
