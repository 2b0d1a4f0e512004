#include "device/placement.h"

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "base/units.h"

static void discard(void *subject) {
  td_placement *placement = subject;
  td_device *device = placement->device;
  device->ops->discard(placement);
  atomic_fetch_sub(&device->used, placement->room);
  td_deallocate(td_device_allocator(device), placement, placement->allocated);
}

static void release(td_storage *storage) {
  td_placement *placement = (td_placement *)storage;
  if (--placement->references > 0) return;
  placement->discarding = (td_task){.run = discard, .subject = placement};
  td_task_queue_post(&placement->device->context->cleanup, &placement->discarding);
}

void *td_placement_create(td_bundle *bundle, size_t size, td_error *error) {
  size_t allocated = size + (2 * (size_t)bundle->count + 1) * sizeof(uint64_t);
  td_placement *placement =
      td_allocate_zeroed(td_device_allocator(bundle->device), allocated, error);
  if (!placement) return NULL;
  placement->storage.release = release;
  placement->references = 1;
  placement->device = bundle->device;
  placement->allocated = allocated;
  placement->count = bundle->count;
  placement->places = (uint64_t *)((char *)placement + size);
  placement->starts = placement->places + bundle->count;
  for (size_t i = 0; i < bundle->count; i++)
    placement->starts[i + 1] = placement->starts[i] + td_bundle_view(bundle, i).size;
  bundle->storage = &placement->storage;
  return placement;
}

void td_placement_move(td_bundle *bundle) {
  td_placement *placement = td_placement_of(bundle);
  if (!placement || placement->references > 1) return;
  ptrdiff_t places = (char *)placement->places - (char *)placement;
  placement = td_pool_move(td_device_allocator(bundle->device), placement, placement->allocated);
  placement->places = (uint64_t *)((char *)placement + places);
  placement->starts = placement->places + placement->count;
  bundle->storage = &placement->storage;
}

struct claim {
  td_placement *placement;
  uint64_t room;
};

// Returns 0 if the room has been claimed, and otherwise the bytes that are lacking.
static uint64_t try_claim(void *subject) {
  struct claim *claim = subject;
  td_device *device = claim->placement->device;
  uint_least64_t used = device->used;
  while (td_add(used, claim->room) <= device->limit) {
    if (!atomic_compare_exchange_weak(&device->used, &used, used + claim->room)) continue;
    claim->placement->room += claim->room;
    return 0;
  }
  return td_add(used, claim->room) - device->limit;
}

td_code td_placement_claim(td_placement *placement, uint64_t room, td_error *error) {
  td_device *device = placement->device;
  if (td_device_make_room(&(td_shortage){
          .device = device, .lack = try_claim, .subject = &(struct claim){placement, room}}))
    return TD_OK;
  td_error held = {""};
  if (device->held > 0)
    td_error_set(&held, ", %s of that by old versions which readers still have open or mapped",
                 td_format_size(device->held).text);
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "%s more would pass the limit of %s on %s, of which %s is in use%s",
                 td_format_size(room).text, td_format_size(device->limit).text, device->short_name,
                 td_format_size(device->used).text, held.message);
}

void td_placement_count(td_placement *placement, uint64_t room) {
  atomic_fetch_add(&placement->device->used, room);
  placement->room = room;
}

td_device_run td_placement_run(const td_placement *placement, uint64_t offset, size_t size) {
  const uint64_t *starts = placement->starts;
  size_t index = 0;
  for (size_t end = placement->count; end - index > 1;) {
    size_t middle = (index + end) / 2;
    if (starts[middle] <= offset)
      index = middle;
    else
      end = middle;
  }
  uint64_t place = placement->places[index] + (offset - starts[index]);
  while (starts[++index] < offset + size && index < placement->count &&
         placement->places[index] == place + (starts[index] - offset)) {
  }
  return (td_device_run){place, td_min(size, starts[index] - offset)};
}
