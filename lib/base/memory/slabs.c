#include "base/memory/slabs.h"

#include <stdalign.h>
#include <string.h>

#include "base/assert.h"
#include "base/hints.h"
#include "base/memory/allocator.h"
#include "base/memory/poison.h"
#include "base/numbers.h"

struct free_slot {
  struct free_slot *next;
};

// The header of a slab. The slots follow it, with the same alignment.
struct td_slab {
  alignas(TD_ALIGNMENT) LIST_ENTRY(td_slab) link;
  struct free_slot *freed;
  size_t carved; // Beyond this offset no slot has been handed out yet.
  size_t live;
  atomic_bool is_draining; // A compaction is moving its slots to other slabs.
};

// The slots that this thread has freed during its burst: at most one of each class.
static _Thread_local struct {
  td_slabs *slabs;  // NULL outside a burst.
  uint64_t classes; // A bit for each class that has a slot in `kept`.
  void *kept[TD_SMALL_CLASSES];
} burst;

static struct td_slab *slab_of(const void *memory) {
  return (struct td_slab *)((char *)memory - (uintptr_t)memory % TD_SLAB_SIZE);
}

static size_t slots_per_slab(size_t size_class) {
  return (TD_SLAB_SIZE - sizeof(struct td_slab)) / td_class_size(size_class);
}

static bool is_full(const struct td_slab *slab, size_t slot_size) {
  return !slab->freed && slab->carved + slot_size > TD_SLAB_SIZE;
}

static void *take_slot(td_slabs *slabs, struct td_slab *slab, size_t size, size_t size_class) {
  size_t slot_size = td_class_size(size_class);
  struct free_slot *slot = slab->freed;
  if (slot) {
    TD_UNPOISON(slot, sizeof *slot);
    slab->freed = slot->next;
  } else {
    slot = (struct free_slot *)((char *)slab + slab->carved);
    slab->carved += slot_size;
  }
  TD_UNPOISON(slot, size);
  slab->live++;
  slabs->free_slots[size_class]--;
  if (is_full(slab, slot_size)) {
    LIST_REMOVE(slab, link);
    atomic_store_explicit(&slab->is_draining, false, memory_order_relaxed);
  }
  return slot;
}

static struct td_slab *open_slab(td_slabs *slabs, size_t size_class, td_error *error) {
  struct td_slab *opened = td_pages_take(slabs->pages, TD_SLAB_SIZE, slabs->overdraft, error);
  if (!opened) return NULL;
  *opened = (struct td_slab){.carved = sizeof *opened};
  TD_POISON(opened + 1, TD_SLAB_SIZE - sizeof *opened);
  LIST_INSERT_HEAD(&slabs->open[size_class], opened, link);
  slabs->free_slots[size_class] += slots_per_slab(size_class);
  return opened;
}

void td_slabs_init(td_slabs *slabs, td_pages *pages, size_t overdraft) {
  *slabs = (td_slabs){.pages = pages, .overdraft = overdraft};
  pthread_mutex_init(&slabs->lock, NULL);
}

void td_slabs_fini(td_slabs *slabs) {
  pthread_mutex_destroy(&slabs->lock);
}

void *td_slabs_take(td_slabs *slabs, size_t size, td_error *error) {
  size_t size_class = td_size_class(size);
  pthread_mutex_lock(&slabs->lock);
  struct td_slab *source = LIST_FIRST(&slabs->open[size_class]);
  if (!source) source = open_slab(slabs, size_class, error);
  void *memory = source ? take_slot(slabs, source, size, size_class) : NULL;
  pthread_mutex_unlock(&slabs->lock);
  return memory;
}

TD_NOINLINE static void give_shared(td_slabs *slabs, void *memory, size_t size_class) {
  size_t slot_size = td_class_size(size_class);
  struct td_slab *owner = slab_of(memory);
  struct free_slot *slot = memory;
  pthread_mutex_lock(&slabs->lock);
  if (is_full(owner, slot_size)) LIST_INSERT_HEAD(&slabs->open[size_class], owner, link);
  TD_UNPOISON(slot, sizeof *slot);
  slot->next = owner->freed;
  owner->freed = slot;
  TD_POISON(slot, slot_size);
  bool is_empty = --owner->live == 0;
  slabs->free_slots[size_class]++;
  if (is_empty) {
    LIST_REMOVE(owner, link);
    slabs->free_slots[size_class] -= slots_per_slab(size_class);
  }
  pthread_mutex_unlock(&slabs->lock);
  if (is_empty) td_pages_give(slabs->pages, owner, TD_SLAB_SIZE);
}

void *td_slabs_take_kept(td_slabs *slabs, size_t size) {
  size_t size_class = td_size_class(size);
  uint64_t bit = (uint64_t)1 << size_class;
  if (burst.slabs != slabs || !(burst.classes & bit)) return NULL;
  burst.classes &= ~bit;
  TD_UNPOISON(burst.kept[size_class], size);
  return burst.kept[size_class];
}

void td_slabs_give(td_slabs *slabs, void *memory, size_t size) {
  size_t size_class = td_size_class(size);
  uint64_t bit = (uint64_t)1 << size_class;
  if (burst.slabs != slabs || burst.classes & bit) {
    give_shared(slabs, memory, size_class);
    return;
  }
  TD_POISON(memory, td_class_size(size_class));
  burst.classes |= bit;
  burst.kept[size_class] = memory;
}

void td_slabs_begin_burst(td_slabs *slabs) {
  TD_ASSERT(!burst.slabs);
  burst.slabs = slabs;
}

bool td_slabs_flush_burst(void) {
  bool had_any = burst.classes;
  for (; burst.classes; burst.classes &= burst.classes - 1) {
    size_t size_class = (size_t)__builtin_ctzll(burst.classes);
    give_shared(burst.slabs, burst.kept[size_class], size_class);
  }
  return had_any;
}

void td_slabs_end_burst(void) {
  td_slabs_flush_burst();
  burst.slabs = NULL;
}

// Compaction

// Returns how many of a class's slabs would come free if its blocks were packed.
static size_t count_scattered(const td_slabs *slabs, size_t size_class) {
  return slabs->free_slots[size_class] / slots_per_slab(size_class);
}

size_t td_slabs_scattered(td_slabs *slabs) {
  size_t count = 0;
  pthread_mutex_lock(&slabs->lock);
  for (size_t size_class = 0; size_class < TD_SMALL_CLASSES; size_class++)
    count += count_scattered(slabs, size_class);
  pthread_mutex_unlock(&slabs->lock);
  return count * TD_SLAB_SIZE;
}

// Orders a class's open slabs roughly from the fullest to the emptiest, and marks as many of the
// last as the rest have room for. New allocations then go to those only when the rest are full.
static void choose_draining(td_slabs *slabs, size_t size_class) {
  enum { LEVELS = 32 };
  size_t capacity = slots_per_slab(size_class);
  size_t wanted = count_scattered(slabs, size_class);
  struct td_slab_list levels[LEVELS] = {0};
  for (struct td_slab *slab; (slab = LIST_FIRST(&slabs->open[size_class]));) {
    LIST_REMOVE(slab, link);
    LIST_INSERT_HEAD(&levels[slab->live * LEVELS / capacity], slab, link);
  }
  for (size_t level = 0, count = 0; level < LEVELS; level++) {
    for (struct td_slab *slab; (slab = LIST_FIRST(&levels[level])); count++) {
      LIST_REMOVE(slab, link);
      LIST_INSERT_HEAD(&slabs->open[size_class], slab, link);
      slab->is_draining = count < wanted;
    }
  }
}

void td_slabs_begin_compaction(td_slabs *slabs) {
  for (size_t size_class = 0; size_class < TD_SMALL_CLASSES; size_class++) {
    pthread_mutex_lock(&slabs->lock);
    choose_draining(slabs, size_class);
    pthread_mutex_unlock(&slabs->lock);
  }
}

size_t td_slabs_stuck(td_slabs *slabs) {
  size_t count = 0;
  for (size_t size_class = 0; size_class < TD_SMALL_CLASSES; size_class++) {
    pthread_mutex_lock(&slabs->lock);
    size_t draining = 0;
    const struct td_slab *slab;
    LIST_FOREACH (slab, &slabs->open[size_class], link)
      draining += slab->is_draining;
    count += td_min(draining, count_scattered(slabs, size_class));
    pthread_mutex_unlock(&slabs->lock);
  }
  return count * TD_SLAB_SIZE;
}

bool td_slabs_is_draining(const void *memory) {
  return atomic_load_explicit(&slab_of(memory)->is_draining, memory_order_relaxed);
}

void *td_slabs_move(td_slabs *slabs, void *memory, size_t size) {
  size_t size_class = td_size_class(size);
  pthread_mutex_lock(&slabs->lock);
  struct td_slab *target = LIST_FIRST(&slabs->open[size_class]);
  void *moved = target && !target->is_draining ? take_slot(slabs, target, size, size_class) : NULL;
  pthread_mutex_unlock(&slabs->lock);
  if (!moved) return memory;
  memcpy(moved, memory, size);
  give_shared(slabs, memory, size_class);
  return moved;
}
