#include "store/cursor.h"

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "device/transfer.h"
#include "format/safetensors/stored.h"
#include "tensor/tensor.h"

enum {
  LEAST_CHUNK_SIZE = 64 << 10,
  SMALL_SLICE_SIZE = 32 << 10,
  MOST_RUNS = 4096, // In one piece, so that no piece takes long.
};

static bool has_small_slices(const td_box *box) {
  return box->slice_size < SMALL_SLICE_SIZE && box->slice_size < box->size;
}

td_code td_cursor_init(td_cursor *cursor, const td_bundle *bundle, td_boxes boxes,
                       uint64_t position, td_error *error) {
  td_pool *pool = bundle->device->context->options.pool;
  td_allocator *allocator = td_pool_overdraft_allocator(pool);
  *cursor = (td_cursor){.chunk.allocator = allocator, .cache.allocator = allocator};
  td_slices_init(&cursor->slices, bundle, boxes, position);
  for (size_t i = 0; boxes.items && i < boxes.count; i++)
    cursor->is_strided |= has_small_slices(&boxes.items[i]);
  bool is_in_memory = bundle->device->is_in_memory;
  if (is_in_memory && !cursor->is_strided) return TD_OK;
  cursor->chunk_size = td_min(td_cursor_left(cursor), td_chunk_size(pool, LEAST_CHUNK_SIZE));
  TD_TRY(td_bytes_reserve(&cursor->chunk, cursor->chunk_size, error));
  return cursor->is_strided && !is_in_memory
             ? td_bytes_reserve(&cursor->cache, TD_BLOCK_SIZE, error)
             : TD_OK;
}

void td_cursor_fini(td_cursor *cursor) {
  td_bytes_fini(&cursor->chunk);
  td_bytes_fini(&cursor->cache);
}

static bool contains(td_slice outer, td_slice inner) {
  return inner.index == outer.index && inner.offset >= outer.offset &&
         inner.offset + inner.size <= outer.offset + outer.size;
}

static td_code read_run(td_cursor *self, td_slice run, uint8_t *data, td_error *error) {
  const td_bundle *bundle = self->slices.bundle;
  td_slice ahead = {run.index, run.offset,
                    td_min(td_box_whole(bundle, run.index).size - run.offset, TD_BLOCK_SIZE)};
  if (!self->cache.data || !has_small_slices(&self->slices.box) || !contains(ahead, run))
    return bundle->device->ops->read(bundle, run, data, error);
  if (!contains(self->cached, run)) {
    self->cached.size = 0;
    TD_TRY(bundle->device->ops->read(bundle, ahead, self->cache.data, error));
    self->cached = ahead;
  }
  memcpy(data, self->cache.data + (run.offset - self->cached.offset), run.size);
  return TD_OK;
}

td_code td_cursor_next(td_cursor *cursor, uint64_t limit, td_span *out_piece, td_error *error) {
  if (cursor->chunk_size == 0) {
    td_slice slice = cursor->last = td_slices_take(&cursor->slices, limit);
    const uint8_t *data = td_tensor_view(cursor->slices.bundle->slots[slice.index].tensor).data;
    *out_piece = (td_span){data + slice.offset, slice.size};
    return TD_OK;
  }
  size_t wanted = td_min(td_min(limit, td_cursor_left(cursor)), cursor->chunk_size);
  *out_piece = (td_span){cursor->chunk.data, 0};
  for (size_t runs = 0; runs < MOST_RUNS && out_piece->size < wanted; runs++) {
    td_slice run = td_slices_take_run(&cursor->slices, wanted - out_piece->size);
    TD_TRY(read_run(cursor, run, cursor->chunk.data + out_piece->size, error));
    out_piece->size += run.size;
  }
  return TD_OK;
}

uint64_t td_cursor_pin(const td_cursor *cursor) {
  td_slice last = cursor->last;
  if (last.size < TD_HUGE_PAGE_SIZE / 2 || last.offset > 0) return 0;
  return td_min(last.size, td_tensor_pin(cursor->slices.bundle->slots[last.index].tensor));
}
