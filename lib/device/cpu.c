// A CPU device keeps each tensor's data in the tensor itself, in the pool.
#include "device/cpu.h"

#include <string.h>

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

static td_code allocate_slot(td_bundle *bundle, size_t index, td_allocator *allocator,
                             td_error *error) {
  td_view layout = td_bundle_view(bundle, index);
  if (layout.data || layout.size == 0) return TD_OK;
  void *data = td_data_allocate(allocator, layout.size, error);
  if (!data)
    return td_wrap(error, TD_RESOURCE_EXHAUSTED, "%s", td_tensor_label(layout.name, index).text);
  td_tensor *tensor;
  TD_TRY(td_tensor_adopt(allocator, &layout, data, &tensor, error));
  td_tensor_release(bundle->slots[index].tensor);
  bundle->slots[index].tensor = tensor;
  return TD_OK;
}

// Nothing may be evicted for the first tensors unless the last will fit too.
static td_code reserve(td_bundle *bundle, td_error *error) {
  td_pool *pool = bundle->device->context->options.pool;
  uint64_t needed = 0;
  for (size_t i = 0; i < bundle->count; i++) {
    td_view layout = td_bundle_view(bundle, i);
    if (!layout.data)
      needed = td_add(needed, td_pool_footprint(td_round_up(layout.size, TD_ALIGNMENT)));
  }
  if (needed == 0) return TD_OK;
  td_allocator *allocator =
      td_pool_make_room(pool, needed) ? td_pool_evicting_allocator(pool) : bundle->allocator;
  for (size_t i = 0; i < bundle->count; i++)
    TD_TRY(allocate_slot(bundle, i, allocator, error));
  return TD_OK;
}

// Returns the part of the slice that lies in its first tensor, and removes that part from the
// slice.
static td_span take_piece(const td_bundle *bundle, td_slice *slice) {
  td_view tensor = td_bundle_view(bundle, slice->index);
  td_span piece = {(const uint8_t *)tensor.data + slice->offset,
                   td_min(slice->size, tensor.size - slice->offset)};
  *slice = (td_slice){slice->index + 1, 0, slice->size - piece.size};
  return piece;
}

// A producer that was given the final place has nothing to copy.
static td_code write_slice(td_bundle *bundle, td_slice slice, const void *data, td_error *error) {
  (void)error;
  for (const uint8_t *from = data; slice.size > 0;) {
    td_span piece = take_piece(bundle, &slice);
    if (piece.data != from) memcpy((void *)piece.data, from, piece.size);
    from += piece.size;
  }
  return TD_OK;
}

static td_code read_slice(const td_bundle *bundle, td_slice slice, void *data, td_error *error) {
  (void)error;
  while (slice.size > 0) {
    td_span piece = take_piece(bundle, &slice);
    data = mempcpy(data, piece.data, piece.size);
  }
  return TD_OK;
}

// The copy has the source's tensors already, and on a CPU those tensors hold the data.
static td_code share(const td_bundle *source, td_bundle *copy, td_error *error) {
  (void)source, (void)copy, (void)error;
  return TD_OK;
}

static td_capacity capacity(td_device *device) {
  td_pool *pool = device->context->options.pool;
  return (td_capacity){
      .used = td_pool_used(pool), .limit = td_pool_limit(pool), .held = td_pool_held(pool)};
}

static void destroy(td_device *device) {
  td_deallocate(NULL, device, sizeof *device);
}

td_code td_cpu_create(td_device_context *context, unsigned index, td_device **out_device,
                      td_error *error) {
  static const td_device_ops ops = {.reserve = reserve,
                                    .write = write_slice,
                                    .share = share,
                                    .read = read_slice,
                                    .capacity = capacity,
                                    .destroy = destroy};
  td_device *device = *out_device = td_allocate(NULL, sizeof *device, error);
  if (!device) return TD_RESOURCE_EXHAUSTED;
  td_device_init(device, &ops, context, "CPU", index);
  device->is_in_memory = device->reads_at_once = true;
  if (context->options.state_dir) device->persistence = TD_OUTLIVES_STOP;
  return TD_OK;
}
