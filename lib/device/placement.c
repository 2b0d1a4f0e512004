#include "device/placement.h"

#include "base/allocator.h"
#include "base/error.h"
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
  placement->chore = (td_chore){.run = discard, .subject = placement};
  td_janitor_defer(&placement->device->context->janitor, &placement->chore);
}

void *td_placement_create(td_bundle *bundle, size_t size, td_error *error) {
  size_t allocated = size + (2 * (size_t)bundle->count + 1) * sizeof(uint64_t);
  td_placement *placement =
      td_allocate_zeroed(td_device_allocator(bundle->device), allocated, error);
  if (!placement) return NULL;
  placement->storage.release = release;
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

static bool try_claim(td_placement *placement, uint64_t room) {
  td_device *device = placement->device;
  for (uint_least64_t used = device->used; td_add(used, room) <= device->limit;) {
    if (!atomic_compare_exchange_weak(&device->used, &used, used + room)) continue;
    placement->room = room;
    return true;
  }
  return false;
}

td_code td_placement_claim(td_placement *placement, uint64_t room, td_error *error) {
  td_device *device = placement->device;
  if (try_claim(placement, room)) return TD_OK;
  td_janitor_drain(&device->context->janitor);
  if (try_claim(placement, room)) return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED,
                 "%s more would pass the limit of %s on %s, of which %s is in use",
                 td_format_size(room).text, td_format_size(device->limit).text, device->short_name,
                 td_format_size(device->used).text);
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
