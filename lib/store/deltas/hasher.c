#include "store/deltas/hasher.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/assert.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "store/deltas/workspace.h"

struct td_hasher {
  XXH3_state_t partial; // Has the part of `block` that has passed.
  td_allocator *allocator;
  td_slices slices; // Stands at the end of `block`.
  td_slice block;
  uint64_t passed; // Of `block`.
  td_digest sum;
};

static td_digest tensor_term(const td_bundle *bundle, size_t index) {
  td_view tensor = td_bundle_view(bundle, index);
  return td_digest_tensor_term(&tensor, index);
}

td_digest td_bundle_tensor_terms(const td_bundle *bundle) {
  td_digest sum = {0};
  for (size_t i = 0; i < bundle->count; i++)
    sum = td_digest_add(sum, tensor_term(bundle, i));
  return sum;
}

td_digest td_bundle_block_term(const td_bundle *bundle, td_slice block, td_digest digest) {
  return td_digest_block_term(tensor_term(bundle, block.index), block.offset / TD_DELTA_BLOCK_SIZE,
                              digest);
}

static void begin_block(td_hasher *self) {
  self->passed = self->block.size = 0;
  if (td_slices_left(&self->slices) > 0) td_slices_take_block(&self->slices, &self->block);
}

td_code td_hasher_create(const td_bundle *bundle, td_allocator *allocator, td_hasher **out_hasher,
                         td_error *error) {
  _Static_assert(_Alignof(td_hasher) == TD_ALIGNMENT, "the allocator aligns such a size");
  td_hasher *self = *out_hasher = td_allocate(allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_hasher){.allocator = allocator, .sum = td_bundle_tensor_terms(bundle)};
  td_slices_init(&self->slices, bundle, td_boxes_all(bundle), 0);
  begin_block(self);
  return TD_OK;
}

void td_hasher_destroy(td_hasher *hasher) {
  if (hasher) td_deallocate(hasher->allocator, hasher, sizeof *hasher);
}

void td_hasher_add_block(td_hasher *hasher, td_digest digest) {
  TD_ASSERT(hasher->block.size > 0);
  hasher->sum = td_digest_add(hasher->sum,
                              td_bundle_block_term(hasher->slices.bundle, hasher->block, digest));
  begin_block(hasher);
}

static void add_to_partial(td_hasher *self, td_span piece) {
  if (self->passed == 0) XXH3_128bits_reset(&self->partial);
  XXH3_128bits_update(&self->partial, piece.data, piece.size);
  self->passed += piece.size;
  if (self->passed < self->block.size) return;
  XXH128_hash_t hash = XXH3_128bits_digest(&self->partial);
  td_hasher_add_block(self, (td_digest){hash.low64, hash.high64});
}

void td_hasher_add(td_hasher *hasher, td_span data) {
  while (data.size > 0) {
    TD_ASSERT(hasher->block.size > 0);
    td_span piece = td_span_take(&data, td_min(data.size, hasher->block.size - hasher->passed));
    if (piece.size == hasher->block.size)
      td_hasher_add_block(hasher, td_digest_of(piece));
    else
      add_to_partial(hasher, piece);
  }
}

td_block_range td_hasher_next_block(const td_hasher *hasher) {
  return (td_block_range){hasher->slices.position - hasher->block.size, hasher->slices.position};
}

td_digest td_hasher_result(const td_hasher *hasher) {
  TD_ASSERT(hasher->block.size == 0);
  return hasher->sum;
}

bool td_bundle_recall_digest(const td_bundle *bundle, td_digest *out_digest) {
  const td_bundle_extras *extras = bundle->extras;
  if (!extras || !extras->digest_low) return false;
  *out_digest = (td_digest){extras->digest_low, extras->digest_high};
  return true;
}

void td_bundle_remember_digest(td_bundle *bundle, td_digest digest) {
  td_bundle_extras *extras = td_bundle_extend(bundle, NULL);
  if (!extras) return;
  extras->digest_high = digest.high;
  extras->digest_low = digest.low;
}
