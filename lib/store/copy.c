#include "store/copy.h"

#include "base/error.h"
#include "base/memory/arena.h"
#include "base/memory/pool.h"
#include "device/transfer.h"
#include "device/upload.h"
#include "store/cursor.h"
#include "store/internal.h"
#include "tensor/merge.h"

// The tensors whose data has to be moved, as boxes of the new bundle and of their sources.
struct moves {
  td_box *to;
  td_box *from;
  const td_bundle **sources;
  size_t count;
  uint64_t size;
};

static td_code pour(td_cursor *cursor, td_stager *stager, td_error *error) {
  while (td_cursor_left(cursor) > 0) {
    td_span piece;
    TD_TRY(td_cursor_next(cursor, UINT64_MAX, &piece, error));
    for (;;) {
      td_stager_fill(stager, &piece);
      if (!td_stage_is_full(td_stager_stage(stager))) break;
      TD_TRY(td_stager_flush(stager, error));
    }
  }
  return TD_OK;
}

// One cursor reads each stretch of tensors that have the same source.
static td_code pour_all(const struct moves *moves, td_stager *stager, td_error *error) {
  for (size_t first = 0; first < moves->count;) {
    td_boxes boxes = {.items = moves->from + first};
    const td_bundle *source = moves->sources[first];
    for (; first < moves->count && moves->sources[first] == source; first++, boxes.count++)
      boxes.size += moves->from[first].size;
    td_cursor cursor;
    td_code code = td_cursor_init(&cursor, source, boxes, 0, error);
    if (code == TD_OK) code = pour(&cursor, stager, error);
    td_cursor_fini(&cursor);
    TD_TRY(code);
  }
  return td_stager_flush(stager, error);
}

// Content was checked when it was sent, so any that is bad now has been damaged on its device.
static td_code move_data(td_bundle *bundle, const struct moves *moves, td_error *error) {
  TD_TRY(bundle->device->ops->reserve(bundle, error));
  td_upload upload;
  td_stager *stager;
  td_upload_init(&upload, bundle, (td_boxes){moves->to, moves->count, moves->size});
  TD_TRY(td_stager_create(&upload, &stager, error));
  td_code code = pour_all(moves, stager, error);
  td_stager_wait(stager);
  td_stager_destroy(stager, NULL, NULL);
  return code == TD_INVALID_ARGUMENT ? TD_DATA_LOSS : code;
}

static td_code fill(td_bundle *bundle, const td_tensor_origin *origins, td_arena *arena,
                    td_error *error) {
  struct moves moves = {.to = td_arena_allocate(arena, bundle->count, sizeof(td_box), error),
                        .from = td_arena_allocate(arena, bundle->count, sizeof(td_box), error),
                        .sources =
                            td_arena_allocate(arena, bundle->count, sizeof(td_bundle *), error)};
  if (!moves.to || !moves.from || !moves.sources) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < bundle->count; i++) {
    td_tensor_origin origin = origins[i];
    if (bundle->device->is_in_memory && origin.bundle->device->is_in_memory) {
      td_bundle_fill_slot(bundle, i, td_tensor_retain(origin.bundle->slots[origin.index].tensor));
      continue;
    }
    td_view layout = td_bundle_view(origin.bundle, origin.index);
    TD_TRY(td_bundle_describe_slot(bundle, i, &layout, error));
    moves.to[moves.count] = td_box_whole(bundle, i);
    moves.from[moves.count] = td_box_whole(origin.bundle, origin.index);
    moves.sources[moves.count++] = origin.bundle;
    moves.size += layout.size;
  }
  return move_data(bundle, &moves, error);
}

// If there is too little to evict, the allocations that follow tell so.
static void make_room_to_describe(const td_device *device, size_t size, size_t tensor_count) {
  td_pool_make_room(device->context->options.pool, td_room_to_describe(size, tensor_count));
}

// The data may have taken the memory that the commit needs.
static td_code give(td_code code, td_bundle *bundle, td_bundle **out_bundle) {
  if (code) {
    td_bundle_release(bundle);
    return code;
  }
  make_room_to_describe(bundle->device, 0, 0);
  *out_bundle = bundle;
  return TD_OK;
}

// Copying

void td_store_guard_links(td_store *store, td_link_guard *guard, void *context) {
  store->devices.context.may_link = guard;
  store->devices.context.may_link_context = context;
}

static bool may_share(const td_bundle *source, const td_device *device, const char *name) {
  if (device != source->device) return device->is_in_memory && source->device->is_in_memory;
  const td_device_context *context = device->context;
  return !td_device_has_files(device) || !context->may_link ||
         context->may_link(context->may_link_context, td_bundle_name(source), name);
}

static td_code share(const td_bundle *source, td_device *device, const char *name,
                     td_bundle **out_bundle, td_error *error) {
  td_bundle *copy;
  TD_TRY(td_bundle_create_like(td_device_allocator(device), source, name, &copy, error));
  copy->device = device;
  for (size_t i = 0; i < copy->count; i++)
    td_bundle_fill_slot(copy, i, td_tensor_retain(source->slots[i].tensor));
  return give(device->ops->share(source, copy, error), copy, out_bundle);
}

static td_code copy_data(const td_bundle *source, td_device *device, const char *name,
                         td_arena *arena, td_bundle **out_bundle, td_error *error) {
  td_tensor_origin *origins = td_arena_allocate(arena, source->count, sizeof *origins, error);
  if (!origins) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < source->count; i++)
    origins[i] = (td_tensor_origin){source, i};
  td_bundle *copy;
  TD_TRY(td_bundle_create_like(td_device_allocator(device), source, name, &copy, error));
  copy->device = device;
  return give(fill(copy, origins, arena, error), copy, out_bundle);
}

td_code td_bundle_copy(const td_bundle *source, td_device *device, const char *name,
                       td_bundle **out_bundle, td_error *error) {
  TD_TRY(td_bundle_check_known(source, error));
  make_room_to_describe(device, td_bundle_allocated_size(source), source->count);
  td_code code = may_share(source, device, name) ? share(source, device, name, out_bundle, error)
                                                 : TD_UNIMPLEMENTED;
  if (code != TD_UNIMPLEMENTED) return code;
  td_arena arena = {.allocator = td_pool_overdraft_allocator(device->context->options.pool)};
  code = copy_data(source, device, name, &arena, out_bundle, error);
  td_arena_fini(&arena);
  return code;
}

// Merging

static td_code merge(const td_bundle *base, const td_bundle *changes, td_device *device,
                     td_arena *arena, td_bundle **out_bundle, td_error *error) {
  td_bundle_parts parts;
  const td_tensor_origin *origins;
  TD_TRY(td_merge_plan(base, changes, arena, &parts, &origins, error));
  make_room_to_describe(device, td_bundle_allocated_size(base) + td_bundle_allocated_size(changes),
                        parts.count);
  td_bundle *merged;
  TD_TRY(td_bundle_create(td_device_allocator(device), &parts, &merged, error));
  merged->device = device;
  return give(fill(merged, origins, arena, error), merged, out_bundle);
}

td_code td_bundle_merge(const td_bundle *base, const td_bundle *changes, td_device *device,
                        td_bundle **out_bundle, td_error *error) {
  td_arena arena = {.allocator = td_pool_overdraft_allocator(device->context->options.pool)};
  td_code code = merge(base, changes, device, &arena, out_bundle, error);
  td_arena_fini(&arena);
  return code;
}
