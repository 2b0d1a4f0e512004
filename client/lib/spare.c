#include "client/lib/spare.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/units.h"

struct td_spare {
  pthread_mutex_t lock;
  size_t references; // The client's, and one for each block that is out.
  bool is_closed;
  td_block kept;
};

// Gives up a reference, and leaves `block` in place of what was kept.
static void release(td_spare *spare, td_block block, bool closes) {
  pthread_mutex_lock(&spare->lock);
  spare->is_closed |= closes;
  void *unwanted = block.data;
  if (closes || !spare->is_closed) {
    unwanted = spare->kept.data;
    spare->kept = block;
  }
  bool is_last = --spare->references == 0;
  pthread_mutex_unlock(&spare->lock);
  free(unwanted);
  if (!is_last) return;
  pthread_mutex_destroy(&spare->lock);
  td_deallocate(NULL, spare, sizeof *spare);
}

// Takes a reference, and whatever was kept.
static td_block take(td_spare *spare) {
  pthread_mutex_lock(&spare->lock);
  td_block block = {spare->kept.data, spare->kept.capacity, spare};
  spare->kept = (td_block){0};
  spare->references++;
  pthread_mutex_unlock(&spare->lock);
  return block;
}

static td_code allocate(td_block *block, size_t alignment, uint64_t size, td_error *error) {
  uint64_t capacity = td_round_up(td_max(size, 1), alignment);
  block->data = capacity <= PTRDIFF_MAX ? aligned_alloc(alignment, capacity) : NULL;
  block->capacity = block->data ? capacity : 0;
  if (block->data) return TD_OK;
  return td_fail(error, TD_RESOURCE_EXHAUSTED, "out of memory for a bundle of %s",
                 td_format_size(size).text);
}

td_code td_block_init(td_block *block, td_spare **spare, uint64_t size, td_error *error) {
  if (size < TD_HUGE_PAGE_SIZE) return allocate(block, TD_ALIGNMENT, size, error);
  if (!*spare) {
    *spare = td_allocate(NULL, sizeof **spare, error);
    if (!*spare) return TD_RESOURCE_EXHAUSTED;
    **spare = (td_spare){.lock = PTHREAD_MUTEX_INITIALIZER, .references = 1};
  }
  *block = take(*spare);
  if (size <= block->capacity && size >= block->capacity / 2) return TD_OK;
  free(block->data);
  TD_TRY(allocate(block, TD_HUGE_PAGE_SIZE, size, error));
  // New huge pages fill about twice as fast as ordinary ones. A last part of one would waste
  // memory.
  madvise(block->data, size, MADV_HUGEPAGE);
  return TD_OK;
}

void td_block_fini(td_block *block) {
  if (block->home) {
    // The kernel may take the pages back if it runs short before they are written again.
    if (block->data) madvise(block->data, block->capacity, MADV_FREE);
    release(block->home, *block, false);
  } else {
    free(block->data);
  }
  *block = (td_block){0};
}

void td_spare_close(td_spare *spare) {
  if (spare) release(spare, (td_block){0}, true);
}
