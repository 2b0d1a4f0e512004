#include "store/transfers.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"

enum {
  STALLED_MICROSECONDS = 2000000,
  LEAST_PROGRESS = 64 << 10, // In that time. A transfer that holds much must move more.
  HELD_PER_PROGRESS = 2048,
  POLL_MICROSECONDS = 5000,
  MOST_POLLS = 600,
  // If the whole daemon was paused, every transfer seems stalled until its loop has had a turn.
  CONFIRMING_POLLS = 20,
  MOST_RELIEVING = 16, // Half of one lane's workers.
};

const char td_gave_way[] = "it had stalled, and another request needed the room that it held";

static void list(td_transfers *transfers, td_transfer *self, td_waker waker) {
  pthread_mutex_lock(&transfers->lock);
  td_bundle *previous = self->listed_bundle;
  self->listed_bundle = td_bundle_retain(self->bundle);
  self->waker = waker;
  if (!self->is_listed) LIST_INSERT_HEAD(&transfers->list, self, link);
  transfers->count += !self->is_listed;
  pthread_mutex_unlock(&transfers->lock);
  self->is_listed = true;
  td_bundle_release(previous);
}

void td_transfer_wait(td_transfers *transfers, td_transfer *transfer, td_waker waker,
                      uint64_t memory, uint64_t moved) {
  if (!transfer->is_listed && memory == 0 && !transfer->bundle) return;
  uint64_t held = td_add(memory, transfer->bundle ? transfer->bundle->size : 0);
  if (!transfer->is_listed ||
      moved - transfer->moved >= td_max(LEAST_PROGRESS, held / HELD_PER_PROGRESS)) {
    transfer->moved = moved;
    transfer->waits_since = td_steady_now();
  } else if (transfer->waits_since == UINT64_MAX) {
    transfer->waits_since = td_steady_now() - transfer->waited;
  }
  transfer->listed_memory = memory;
  if (!transfer->is_listed || transfer->listed_bundle != transfer->bundle)
    list(transfers, transfer, waker);
}

void td_transfer_end(td_transfers *transfers, td_transfer *transfer) {
  transfer->memory = 0;
  transfer->bundle = NULL;
  atomic_store_explicit(&transfer->why_ended, NULL, memory_order_relaxed);
  if (!transfer->is_listed) return;
  pthread_mutex_lock(&transfers->lock);
  LIST_REMOVE(transfer, link);
  transfers->count--;
  pthread_mutex_unlock(&transfers->lock);
  td_bundle_release(transfer->listed_bundle);
  *transfer = (td_transfer){0};
}

// The rest, up to td_transfers_relieve, is called with the list's lock held.

// What would come free of the room that is short. A kept version stays, unless it can be
// evicted once its readers have left.
static uint64_t room_of(td_transfers *transfers, const td_transfer *self, const td_device *device) {
  const td_bundle *bundle = self->listed_bundle;
  bool frees_bundle = bundle &&
                      (device ? bundle->device == device : bundle->device->is_in_memory) &&
                      (!td_store_has(transfers->store, bundle) || bundle->is_evictable);
  return td_add(device ? 0 : self->listed_memory, frees_bundle ? td_max(bundle->size, 1) : 0);
}

// The room of the transfers that have made no progress since a shortage began.
struct survey {
  uint64_t all;
  uint64_t leaving;         // The room of the transfers that have been told to give way.
  uint64_t largest_stalled; // The largest room of any other stalled transfer.
};

static bool is_stalled(const td_transfer *self, uint64_t now) {
  return !self->why_ended && td_add(self->waits_since, STALLED_MICROSECONDS) <= now;
}

static struct survey survey(td_transfers *transfers, const td_device *device, uint64_t began,
                            uint64_t now) {
  struct survey found = {0};
  const td_transfer *each;
  LIST_FOREACH (each, &transfers->list, link) {
    if (each->waits_since > began && !each->why_ended) continue;
    uint64_t room = room_of(transfers, each, device);
    found.all = td_add(found.all, room);
    if (each->why_ended) found.leaving = td_add(found.leaving, room);
    if (is_stalled(each, now)) found.largest_stalled = td_max(found.largest_stalled, room);
  }
  return found;
}

// The transfers that hold the most go first, so that as few as possible must.
static void end_stalled(td_transfers *transfers, const td_device *device, struct survey found,
                        uint64_t lack, uint64_t now) {
  for (td_transfer *each = LIST_FIRST(&transfers->list); each && found.leaving < lack;
       each = LIST_NEXT(each, link)) {
    uint64_t room = is_stalled(each, now) ? room_of(transfers, each, device) : 0;
    if (room <= found.largest_stalled / 2) continue;
    each->why_ended = td_gave_way;
    each->waker.wake(each->waker.context);
    found.leaving = td_add(found.leaving, room);
  }
}

static bool relieve(td_transfers *transfers, const td_shortage *shortage) {
  uint64_t began = td_steady_now();
  uint64_t last = began;
  for (unsigned polls = 0, confirmed = 0; polls < MOST_POLLS && !transfers->is_stopping; polls++) {
    uint64_t lack = shortage->lack(shortage->subject);
    if (lack == 0) return true;
    pthread_mutex_lock(&transfers->lock);
    uint64_t now = td_steady_now();
    struct survey found = survey(transfers, shortage->device, began, now);
    bool was_paused = now - last > STALLED_MICROSECONDS / 4;
    confirmed = found.largest_stalled > 0 && !was_paused ? confirmed + 1 : 0;
    if (found.all >= lack && confirmed > CONFIRMING_POLLS)
      end_stalled(transfers, shortage->device, found, lack, now);
    pthread_mutex_unlock(&transfers->lock);
    if (found.all < lack) break;
    last = now;
    usleep(POLL_MICROSECONDS);
  }
  return shortage->lack(shortage->subject) == 0;
}

bool td_transfers_relieve(td_transfers *transfers, const td_shortage *shortage) {
  bool is_relieved = ++transfers->relieving <= MOST_RELIEVING && relieve(transfers, shortage);
  transfers->relieving--;
  return is_relieved;
}
