#include "base/pages.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/units.h"

enum {
  HUGE_PAGE_SIZE = 2 << 20,
  MAX_CANDIDATES = 32, // Bounds the search of one bin, and so the time under the lock.
  SLAB_BIN = 0,        // No mapping is small enough to belong to this class.
};

// The first bytes of a mapping that nobody is using.
struct td_warm_block {
  struct td_warm_block *next;
  size_t size;
  uint64_t epoch;
};

static void unmap(void *memory, size_t size) {
  if (size == 0) return;
  TD_UNPOISON(memory, size);
  // At the kernel's limit on mappings a hole cannot be made, but its pages can still be freed.
  if (munmap(memory, size) != 0) madvise(memory, size, MADV_DONTNEED);
}

static void unmap_all(struct td_warm_block *blocks) {
  while (blocks) {
    struct td_warm_block *block = blocks;
    blocks = block->next;
    unmap(block, block->size);
  }
}

static void *map(const td_pages *pages, size_t size) {
  size_t alignment = size >= HUGE_PAGE_SIZE ? HUGE_PAGE_SIZE
                     : size == TD_SLAB_SIZE ? TD_SLAB_SIZE
                                            : pages->page_size;
  size_t slack = alignment - pages->page_size;
  char *start =
      mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return NULL;
  size_t before = td_round_up((uintptr_t)start, alignment) - (uintptr_t)start;
  unmap(start, before);
  unmap(start + before + size, slack - before);
  if (size >= HUGE_PAGE_SIZE) madvise(start + before, size, MADV_HUGEPAGE);
  return start + before;
}

static size_t bin_of(size_t size) {
  return size == TD_SLAB_SIZE ? SLAB_BIN : td_size_class(size);
}

static struct td_warm_block *unlink_block(td_pages *pages, struct td_warm_block **link) {
  struct td_warm_block *block = *link;
  *link = block->next;
  pages->warm -= block->size;
  return block;
}

static void move_block(td_pages *pages, struct td_warm_block **link, struct td_warm_block **list) {
  struct td_warm_block *block = unlink_block(pages, link);
  block->next = *list;
  *list = block;
}

// Takes the warm block that is large enough by the least, among those nearly the right size.
static struct td_warm_block *take_warm(td_pages *pages, size_t size) {
  size_t bin = bin_of(size);
  struct td_warm_block **best = NULL;
  struct td_warm_block **link = &pages->bins[bin];
  for (int i = 0; *link && i < MAX_CANDIDATES; i++, link = &(*link)->next) {
    if ((*link)->size == size) return unlink_block(pages, link);
    if ((*link)->size > size && (!best || (*link)->size < (*best)->size)) best = link;
  }
  if (!best && bin != SLAB_BIN && pages->bins[bin + 1]) best = &pages->bins[bin + 1];
  return best ? unlink_block(pages, best) : NULL;
}

// Unlinks warm blocks, smallest first, until all that we hold fits within the limit.
static struct td_warm_block *evict(td_pages *pages) {
  struct td_warm_block *evicted = NULL;
  for (size_t bin = 0; pages->warm && pages->used + pages->warm > pages->limit;) {
    if (pages->bins[bin])
      move_block(pages, &pages->bins[bin], &evicted);
    else
      bin++;
  }
  return evicted;
}

void td_pages_init(td_pages *pages, size_t limit) {
  *pages = (td_pages){.page_size = (size_t)sysconf(_SC_PAGESIZE), .limit = limit};
  pthread_mutex_init(&pages->lock, NULL);
}

void td_pages_fini(td_pages *pages) {
  td_pages_trim(pages, 0);
  pthread_mutex_destroy(&pages->lock);
}

void *td_pages_take(td_pages *pages, size_t size, size_t overdraft, td_error *error) {
  size = td_round_up(size, pages->page_size);
  pthread_mutex_lock(&pages->lock);
  size_t used = pages->used;
  bool fits = td_add(used, size) <= td_add(pages->limit, overdraft);
  struct td_warm_block *block = fits ? take_warm(pages, size) : NULL;
  if (fits) pages->used += size;
  struct td_warm_block *evicted = evict(pages);
  pthread_mutex_unlock(&pages->lock);

  unmap_all(evicted);
  if (!fits) {
    td_error_set(error, "%s more would pass the memory limit of %s, of which %s is in use",
                 td_format_size(size).text, td_format_size(pages->limit).text,
                 td_format_size(used).text);
    return NULL;
  }
  if (block) {
    unmap((char *)block + size, block->size - size);
    TD_UNPOISON(block, size);
    return block;
  }
  void *memory = map(pages, size);
  if (!memory) {
    td_error_set(error, "out of memory: cannot map %s: %s", td_format_size(size).text,
                 strerror(errno));
    pthread_mutex_lock(&pages->lock);
    pages->used -= size;
    pthread_mutex_unlock(&pages->lock);
  }
  return memory;
}

void td_pages_give(td_pages *pages, void *memory, size_t size) {
  size = td_round_up(size, pages->page_size);
  struct td_warm_block *block = memory;
  struct td_warm_block **bin = &pages->bins[bin_of(size)];
  TD_UNPOISON(block, sizeof *block);
  TD_POISON(block + 1, size - sizeof *block);
  pthread_mutex_lock(&pages->lock);
  *block = (struct td_warm_block){.next = *bin, .size = size, .epoch = pages->epoch};
  *bin = block;
  pages->used -= size;
  pages->warm += size;
  pthread_mutex_unlock(&pages->lock);
}

size_t td_pages_used(td_pages *pages) {
  pthread_mutex_lock(&pages->lock);
  size_t used = pages->used;
  pthread_mutex_unlock(&pages->lock);
  return used;
}

void td_pages_trim(td_pages *pages, unsigned age) {
  struct td_warm_block *expired = NULL;
  pthread_mutex_lock(&pages->lock);
  for (size_t bin = 0; bin < TD_SIZE_CLASSES; bin++) {
    struct td_warm_block **link = &pages->bins[bin];
    while (*link && pages->epoch - (*link)->epoch < age)
      link = &(*link)->next;
    while (*link)
      move_block(pages, link, &expired);
  }
  pages->epoch++;
  pthread_mutex_unlock(&pages->lock);
  unmap_all(expired);
}
