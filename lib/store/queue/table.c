// The table of queues, by name.
#include <string.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/random.h"
#include "base/text.h"
#include "store/claim.h"
#include "store/queue/internal.h"

enum { MOST_EMPTIED = 4096 };

static int compare_names(const td_item_queue *a, const td_item_queue *b) {
  return strcmp(a->name, b->name);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_queue_tree, td_item_queue, node, compare_names,
                     __attribute__((unused)) static)

td_item_queue *td_queue_find(td_store *store, const char *name) {
  TD_ASSERT(td_is_locked(&store->lock));
  td_item_queue key;
  key.name = name;
  return RB_FIND(td_queue_tree, &store->queues.queues, &key);
}

td_item_queue *td_queue_first_from(td_store *store, const char *name) {
  return RB_NFIND(td_queue_tree, &store->queues.queues, &(td_item_queue){.name = name});
}

td_item_queue *td_queue_next(td_item_queue *queue) {
  return RB_NEXT(td_queue_tree, , queue);
}

// A consumer may wait for a queue even if the daemon is full. Only a push makes the queue last.
static td_allocator *allocator_of_queues(const td_store *store) {
  return td_pool_overdraft_allocator(store->devices.context.options.pool);
}

td_code td_queue_open(td_store *store, const char *name, td_item_queue **out_queue,
                      td_error *error) {
  if ((*out_queue = td_queue_find(store, name))) return TD_OK;
  size_t size = strlen(name) + 1;
  td_item_queue *self = *out_queue =
      td_allocate(allocator_of_queues(store), sizeof *self + size, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_item_queue){.name = memcpy(self + 1, name, size)};
  TAILQ_INIT(&self->producers);
  TAILQ_INIT(&self->consumers);
  RB_INSERT(td_queue_tree, &store->queues.queues, self);
  return TD_OK;
}

void td_queue_close(td_store *store, td_item_queue *queue) {
  if (!queue || queue->figures.device || queue->pending_length ||
      queue->figures.waiting_producers || queue->figures.waiting_consumers)
    return;
  TD_ASSERT(queue->figures.length == 0);
  RB_REMOVE(td_queue_tree, &store->queues.queues, queue);
  td_deallocate(allocator_of_queues(store), queue, sizeof *queue + strlen(queue->name) + 1);
}

void td_queue_set_emptied(td_queue_table *table, td_item_queue *queue, bool is_emptied) {
  if (queue->is_emptied == is_emptied) return;
  queue->is_emptied = is_emptied;
  table->emptied_count += is_emptied ? 1 : SIZE_MAX;
  if (is_emptied)
    TAILQ_INSERT_TAIL(&table->emptied, queue, link);
  else
    TAILQ_REMOVE(&table->emptied, queue, link);
}

void td_queue_end(td_store *store, td_item_queue *queue) {
  td_queue_set_emptied(&store->queues, queue, false);
  queue->figures = (td_queue_figures){.waiting_producers = queue->figures.waiting_producers,
                                      .waiting_consumers = queue->figures.waiting_consumers};
  td_queue_close(store, queue);
}

void td_queue_forget_emptied(td_store *store) {
  while (store->queues.emptied_count > MOST_EMPTIED)
    td_queue_end(store, TAILQ_FIRST(&store->queues.emptied));
}

void td_queue_list(td_store *store, const char *prefix, const char *after, td_queue_lister *list,
                   void *context) {
  pthread_mutex_lock(&store->lock);
  for (td_item_queue *at = td_queue_first_from(store, strcmp(after, prefix) > 0 ? after : prefix);
       at && td_starts_with(at->name, prefix); at = td_queue_next(at)) {
    if (strcmp(at->name, after) != 0 && !list(context, at->name, &at->figures)) break;
  }
  pthread_mutex_unlock(&store->lock);
}

td_device *td_queue_device(td_store *store, const char *name) {
  pthread_mutex_lock(&store->lock);
  const td_item_queue *queue = td_queue_find(store, name);
  td_device *device = queue ? queue->figures.device : NULL;
  pthread_mutex_unlock(&store->lock);
  return device;
}

TD_NOINLINE td_code td_queue_fail_no_bundle(td_store *store, const char *name, td_error *error) {
  if (!td_queue_device(store, name)) return td_store_fail_absent(name, error);
  return td_fail(error, TD_NOT_FOUND, "there is no bundle %s, only a queue of that name",
                 td_quote(name).text);
}

td_code td_queue_prepare_saving(td_store *store, const char *name, const td_bundle *added,
                                bool may_block, td_error *error) {
  td_claim claim = {.store = store, .name = name};
  td_code code = td_claim_prepare_saving(&claim, added, NULL, may_block, error);
  td_claim_end(&claim);
  return code;
}

void td_queue_table_init(td_queue_table *table) {
  // With a random start, no lease of an earlier run has the id of one of this run.
  *table = (td_queue_table){.last_lease = td_random() >> 1, .timer_wakes_at = UINT64_MAX};
  TAILQ_INIT(&table->emptied);
  pthread_condattr_t attributes;
  pthread_condattr_init(&attributes);
  pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
  pthread_cond_init(&table->timer_changed, &attributes);
  pthread_condattr_destroy(&attributes);
}

void td_queue_table_fini(td_store *store) {
  td_lease_timer_stop(store);
  pthread_cond_destroy(&store->queues.timer_changed);
  for (td_item_queue *queue; (queue = RB_ROOT(&store->queues.queues));) {
    td_queue_free_items(store, queue);
    td_queue_end(store, queue);
  }
}
