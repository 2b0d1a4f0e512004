#include "service/follow/spool.h"

#include <math.h>

#include "base/interim.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"

enum {
  // A follower that has lost its relay needs this long to notice, and to ask another.
  KEPT_MICROSECONDS = 4000000,
  LEAST_KEPT_MICROSECONDS = 100000,
  SHARE_OF_POOL = 4, // A spool takes at most a quarter of the pool.
};

static int compare(const td_chunk *a, const td_chunk *b) {
  return (a->offset > b->offset) - (a->offset < b->offset);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_chunk_tree, td_chunk, node, compare, __attribute__((unused)) static)

void td_chunk_release(td_chunk *chunk) {
  if (chunk && --chunk->references == 0)
    td_deallocate(chunk->allocator, chunk, sizeof *chunk + chunk->capacity);
}

// New memory costs more than the copy that fills it, so what has been passed on goes early, to be
// reused. A reader that then comes for it waits for the commit, which costs little near the end.
static uint64_t time_to_keep(const td_spool *self, const td_chunk *chunk, uint64_t now) {
  if (chunk->offset + chunk->covered > self->passed) return KEPT_MICROSECONDS;
  uint64_t left = self->description->size - self->end;
  double time_left = (double)(now - self->began) * (double)left / (double)self->end;
  return (uint64_t)fmin(fmax(time_left / 4, LEAST_KEPT_MICROSECONDS), KEPT_MICROSECONDS);
}

// Drops the oldest chunks until the rest take at most `memory`, and are all still wanted.
static void trim(td_spool *self, uint64_t memory) {
  uint64_t now = td_steady_now();
  pthread_mutex_lock(&self->lock);
  for (td_chunk *oldest;
       (oldest = RB_MIN(td_chunk_tree, &self->chunks)) &&
       (self->memory > memory || now - oldest->made_at > time_to_keep(self, oldest, now));) {
    RB_REMOVE(td_chunk_tree, &self->chunks, oldest);
    self->memory -= sizeof *oldest + oldest->capacity;
    td_chunk_release(oldest);
  }
  pthread_mutex_unlock(&self->lock);
}

td_spool *td_spool_create(td_pool *pool, td_bundle *description, uint64_t base_version,
                          td_error *error) {
  td_spool *spool = td_allocate(td_pool_overdraft_allocator(pool), sizeof *spool, error);
  if (spool)
    *spool = (td_spool){.references = 1,
                        .pool = pool,
                        .description = td_bundle_retain(description),
                        .base_version = base_version,
                        .began = td_steady_now(),
                        .lock = PTHREAD_MUTEX_INITIALIZER};
  return spool;
}

td_spool *td_spool_retain(td_spool *spool) {
  if (spool) spool->references++;
  return spool;
}

void td_spool_release(td_spool *spool) {
  if (!spool || --spool->references > 0) return;
  trim(spool, 0);
  td_bundle_release(spool->description);
  td_deallocate(td_pool_overdraft_allocator(spool->pool), spool, sizeof *spool);
}

// A full pool leaves the spool one chunk at a time, from the overdraft.
td_chunk *td_spool_create_chunk(td_spool *spool, size_t capacity, bool is_block, td_error *error) {
  size_t limit = td_pool_limit(spool->pool);
  size_t size = sizeof(td_chunk) + capacity;
  bool has_room = spool->description && td_pool_used(spool->pool) + size < limit - limit / 16;
  trim(spool, has_room ? limit / SHARE_OF_POOL : 0);
  td_allocator *allocator = td_pool_overdraft_allocator(spool->pool);
  td_chunk *chunk = td_allocate(allocator, size, error);
  if (chunk)
    *chunk = (td_chunk){.references = 1,
                        .allocator = allocator,
                        .made_at = td_steady_now(),
                        .offset = spool->end,
                        .is_block = is_block,
                        .capacity = capacity};
  return chunk;
}

void td_spool_extend(td_spool *spool, td_chunk *chunk, uint64_t size) {
  pthread_mutex_lock(&spool->lock);
  if (chunk->covered == 0) {
    chunk->references++;
    RB_INSERT(td_chunk_tree, &spool->chunks, chunk);
    spool->memory += sizeof *chunk + chunk->capacity;
  }
  chunk->covered += size;
  spool->end += size;
  pthread_mutex_unlock(&spool->lock);
}

void td_spool_end(td_spool *spool) {
  pthread_mutex_lock(&spool->lock);
  spool->has_ended = true;
  pthread_mutex_unlock(&spool->lock);
  trim(spool, 0);
}

static td_chunk *find(td_spool *self, uint64_t offset) {
  td_chunk *at = RB_ROOT(&self->chunks);
  while (at && (offset < at->offset || offset >= at->offset + at->covered))
    at = offset < at->offset ? RB_LEFT(at, node) : RB_RIGHT(at, node);
  return at;
}

static td_code read_piece(td_spool *self, uint64_t offset, uint64_t limit, td_spooled *out_piece) {
  if (offset >= self->end) return self->has_ended ? TD_NOT_FOUND : TD_WOULD_WAIT;
  td_chunk *chunk = find(self, offset);
  if (!chunk || (chunk->is_block && offset > chunk->offset)) return TD_NOT_FOUND;
  uint64_t skipped = offset - chunk->offset;
  uint64_t covered = chunk->is_block ? chunk->covered : td_min(chunk->covered - skipped, limit);
  self->passed = td_max(self->passed, offset + covered);
  chunk->references++;
  *out_piece = (td_spooled){
      chunk, {chunk->bytes + skipped, chunk->is_block ? chunk->capacity : covered}, covered};
  return TD_OK;
}

td_code td_spool_read(td_spool *spool, uint64_t offset, uint64_t limit, td_spooled *out_piece) {
  pthread_mutex_lock(&spool->lock);
  td_code code = read_piece(spool, offset, limit, out_piece);
  pthread_mutex_unlock(&spool->lock);
  return code;
}

bool td_spool_has_ended(td_spool *spool) {
  pthread_mutex_lock(&spool->lock);
  bool has_ended = spool->has_ended;
  pthread_mutex_unlock(&spool->lock);
  return has_ended;
}

uint64_t td_spool_covered(td_spool *spool) {
  pthread_mutex_lock(&spool->lock);
  uint64_t covered = spool->end;
  pthread_mutex_unlock(&spool->lock);
  return covered;
}
