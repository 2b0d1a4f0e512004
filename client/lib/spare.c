#include "client/lib/spare.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/allocator.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/units.h"

// Nobody waits for it, since a fork may have left it busy for good.
struct td_spare {
  atomic_size_t references; // The client's, and one for each block that is out.
  atomic_bool is_closed;
  atomic_bool is_busy;
  td_block kept;
};

// Gives what was kept in return for the block; or, if that cannot be done now, the same block.
static td_block exchange(td_spare *spare, td_block block) {
  if (atomic_exchange(&spare->is_busy, true)) return block;
  td_block kept = spare->kept;
  spare->kept = block;
  spare->is_busy = false;
  return kept;
}

static void release(td_spare *spare) {
  if (--spare->references > 0) return;
  free(spare->kept.data);
  td_deallocate(NULL, spare, sizeof *spare);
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
    **spare = (td_spare){.references = 1};
  }
  *block = exchange(*spare, (td_block){0});
  block->home = *spare;
  block->home->references++;
  if (size <= block->capacity && size >= block->capacity / 2) return TD_OK;
  free(block->data);
  TD_TRY(allocate(block, TD_HUGE_PAGE_SIZE, size, error));
  // New huge pages fill about twice as fast as ordinary ones. A last part of one would waste
  // memory.
  madvise(block->data, size, MADV_HUGEPAGE);
  return TD_OK;
}

void td_block_fini(td_block *block) {
  td_spare *home = block->home;
  if (home && block->data && !home->is_closed) {
    // The kernel may take the pages back if it runs short before they are written again.
    madvise(block->data, block->capacity, MADV_FREE);
    *block = exchange(home, *block);
  }
  free(block->data);
  *block = (td_block){0};
  if (home) release(home);
}

void td_spare_close(td_spare *spare) {
  if (!spare) return;
  spare->is_closed = true;
  free(exchange(spare, (td_block){0}).data);
  release(spare);
}
