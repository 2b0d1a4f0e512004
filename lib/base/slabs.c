#include "base/slabs.h"

#include <stdalign.h>
#include <stdbool.h>

#include "base/allocator.h"

struct free_slot {
  struct free_slot *next;
};

// The first bytes of a slab. Its slots follow, aligned as this is.
struct td_slab {
  alignas(TD_ALIGNMENT) LIST_ENTRY(td_slab) link;
  struct free_slot *freed;
  size_t carved; // Beyond this offset no slot has been handed out yet.
  size_t live;
};

static bool is_full(const struct td_slab *slab, size_t slot_size) {
  return !slab->freed && slab->carved + slot_size > TD_SLAB_SIZE;
}

static void *take_slot(struct td_slab *slab, size_t size, size_t slot_size) {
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
  return slot;
}

static struct td_slab *open_slab(td_slabs *slabs, size_t size_class, td_error *error) {
  struct td_slab *opened = td_pages_take(slabs->pages, TD_SLAB_SIZE, slabs->overdraft, error);
  if (!opened) return NULL;
  *opened = (struct td_slab){.carved = sizeof *opened};
  TD_POISON(opened + 1, TD_SLAB_SIZE - sizeof *opened);
  LIST_INSERT_HEAD(&slabs->open[size_class], opened, link);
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
  size_t slot_size = td_class_size(size_class);
  void *memory = NULL;
  pthread_mutex_lock(&slabs->lock);
  struct td_slab *source = LIST_FIRST(&slabs->open[size_class]);
  if (!source) source = open_slab(slabs, size_class, error);
  if (source) {
    memory = take_slot(source, size, slot_size);
    if (is_full(source, slot_size)) LIST_REMOVE(source, link);
  }
  pthread_mutex_unlock(&slabs->lock);
  return memory;
}

void td_slabs_give(td_slabs *slabs, void *memory, size_t size) {
  size_t size_class = td_size_class(size);
  size_t slot_size = td_class_size(size_class);
  struct td_slab *owner = (struct td_slab *)((char *)memory - (uintptr_t)memory % TD_SLAB_SIZE);
  struct free_slot *slot = memory;
  pthread_mutex_lock(&slabs->lock);
  if (is_full(owner, slot_size)) LIST_INSERT_HEAD(&slabs->open[size_class], owner, link);
  TD_UNPOISON(slot, sizeof *slot);
  slot->next = owner->freed;
  owner->freed = slot;
  TD_POISON(slot, slot_size);
  bool is_empty = --owner->live == 0;
  if (is_empty) LIST_REMOVE(owner, link);
  pthread_mutex_unlock(&slabs->lock);
  if (is_empty) td_pages_give(slabs->pages, owner, TD_SLAB_SIZE);
}
