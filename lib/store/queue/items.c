// The items of the queues: how they come and go, and the walks over them.
#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/text.h"
#include "device/transfer.h"
#include "store/queue/internal.h"

static int compare_ids(const td_queue_item *a, const td_queue_item *b) {
  return (a->id > b->id) - (a->id < b->id);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_item_tree, td_queue_item, node, compare_ids, __attribute__((unused)) static)

td_queue_item *td_item_create(td_store *store, td_error *error) {
  return td_allocate_zeroed(td_queue_allocator(store), sizeof(td_queue_item), error);
}

void td_item_destroy(td_store *store, td_queue_item *item) {
  if (!item) return;
  td_bundle_release(item->bundle);
  td_deallocate(td_queue_allocator(store), item, sizeof *item);
}

td_queue_item *td_queue_find_item(td_item_queue *queue, uint64_t id) {
  td_queue_item key;
  key.id = id;
  td_queue_item *item = RB_FIND(td_item_tree, &queue->leased, &key);
  return item ? item : RB_FIND(td_item_tree, &queue->ready, &key);
}

td_queue_item *td_queue_oldest_ready(td_item_queue *queue) {
  return RB_MIN(td_item_tree, &queue->ready);
}

static struct td_item_tree *tree_of(const td_queue_item *item) {
  return item->holder ? &item->queue->leased : &item->queue->ready;
}

void td_item_set_holder(td_queue_item *item, td_party *holder) {
  RB_REMOVE(td_item_tree, tree_of(item), item);
  item->holder = holder;
  RB_INSERT(td_item_tree, tree_of(item), item);
}

void td_queue_append(td_store *store, td_item_queue *queue, td_queue_item *item,
                     td_bundle *bundle) {
  *item =
      (td_queue_item){.bundle = td_bundle_retain(bundle), .id = bundle->version, .queue = queue};
  RB_INSERT(td_item_tree, &queue->ready, item);
  queue->figures.length++;
  td_queue_set_emptied(&store->queues, queue, false);
  queue->figures.size += bundle->size;
  queue->file_count += td_device_has_files(bundle->device);
  store->saving.needed += td_saving_size_of(bundle);
  td_accounts_count(&store->room.accounts, bundle, true);
  td_queue_call_consumer(queue);
}

void td_queue_take_out(td_store *store, td_queue_item *item, td_items *removed) {
  td_item_queue *queue = item->queue;
  RB_REMOVE(td_item_tree, tree_of(item), item);
  td_item_end_lease(store, item);
  LIST_INSERT_HEAD(removed, item, link);
  td_queue_set_emptied(&store->queues, queue, --queue->figures.length == 0);
  queue->figures.size -= item->bundle->size;
  queue->file_count -= td_device_has_files(item->bundle->device);
  store->saving.needed -= td_saving_size_of(item->bundle);
  td_accounts_count(&store->room.accounts, item->bundle, false);
  td_queue_call_producer(queue);
}

// The newest item's device stands for that of the last push.
static td_code adopt(td_store *store, td_bundle *bundle, td_queue_item **inout_item,
                     td_error *error) {
  td_item_queue *queue;
  TD_TRY(td_queue_open(store, td_bundle_name(bundle), &queue, error));
  if (td_queue_find_item(queue, bundle->version)) return TD_OK;
  const td_queue_item *newest = RB_MAX(td_item_tree, &queue->ready);
  if (!newest || newest->id < bundle->version) queue->figures.device = bundle->device;
  td_queue_append(store, queue, *inout_item, bundle);
  *inout_item = NULL;
  return TD_OK;
}

// The device has told of a damaged item, and keeps its file aside.
td_code td_queue_adopt(td_store *store, td_bundle *bundle, td_error *error) {
  bool is_damaged = td_bundle_check_known(bundle, NULL) != TD_OK;
  td_queue_item *item = td_item_create(store, error);
  if (!item) return TD_RESOURCE_EXHAUSTED;
  pthread_mutex_lock(&store->lock);
  td_versions_pass(&store->versions, bundle->version);
  td_code code = is_damaged ? TD_OK : adopt(store, bundle, &item, error);
  pthread_mutex_unlock(&store->lock);
  td_item_destroy(store, item);
  return is_damaged ? bundle->device->ops->erase(bundle, NULL, error) : code;
}

td_code td_items_discard(td_store *store, td_items *removed, td_error *error) {
  td_code last = TD_OK;
  for (td_queue_item *item = LIST_FIRST(removed), *next; item; item = next) {
    next = LIST_NEXT(item, link);
    td_bundle *bundle = item->bundle;
    td_code code = td_device_has_files(bundle->device)
                       ? bundle->device->ops->erase(bundle, NULL, error)
                       : TD_OK;
    if (code) {
      last = code;
      (void)!td_queue_adopt(store, bundle, NULL); // Failing that, the next start finds the file.
    }
    td_item_destroy(store, item);
  }
  LIST_INIT(removed);
  return last;
}

// Returns the queue's first item whose id is above `id`, on a lease or not.
static td_queue_item *item_after(td_item_queue *queue, uint64_t id) {
  td_queue_item *ready = RB_NFIND(td_item_tree, &queue->ready, &(td_queue_item){.id = id + 1});
  td_queue_item *leased = RB_NFIND(td_item_tree, &queue->leased, &(td_queue_item){.id = id + 1});
  return !leased || (ready && ready->id < leased->id) ? ready : leased;
}

bool td_queue_has(td_store *store, const td_bundle *bundle) {
  pthread_mutex_lock(&store->lock);
  td_item_queue *queue = td_queue_find(store, td_bundle_name(bundle));
  bool has = queue && td_queue_find_item(queue, bundle->version);
  pthread_mutex_unlock(&store->lock);
  return has;
}

// Only its tree points to an item that is ready, so a compaction can move it.
static td_queue_item *move_if_wanted(td_store *store, td_queue_item *item) {
  if (item->holder || !td_pool_wants_moved(td_queue_allocator(store), item, sizeof *item))
    return item;
  RB_REMOVE(td_item_tree, &item->queue->ready, item);
  item = td_pool_move(td_queue_allocator(store), item, sizeof *item);
  RB_INSERT(td_item_tree, &item->queue->ready, item);
  return item;
}

bool td_queues_visit_items(td_store *store, const char *prefix, td_item_cursor *cursor,
                           td_item_visitor *visit, void *context) {
  for (td_item_queue *queue = td_queue_first_from(store, cursor->id ? cursor->queue : prefix);
       queue && td_starts_with(queue->name, prefix); queue = td_queue_next(queue)) {
    uint64_t after = strcmp(queue->name, cursor->queue) == 0 ? cursor->id : 0;
    for (td_queue_item *item; (item = item_after(queue, after)); after = item->id) {
      item = move_if_wanted(store, item);
      if (visit(context, &item->bundle)) continue;
      snprintf(cursor->queue, sizeof cursor->queue, "%s", queue->name);
      cursor->id = item->id;
      return true;
    }
  }
  return false;
}

struct page {
  td_bundle **items;
  size_t count;
  size_t capacity;
};

static bool add_to_page(void *page, td_bundle **item) {
  struct page *self = page;
  self->items[self->count++] = td_bundle_retain(*item);
  return self->count < self->capacity;
}

size_t td_queue_list_items(td_store *store, const td_bundle *after, td_bundle **out_items,
                           size_t capacity) {
  td_item_cursor cursor = {.id = after ? after->version : 0};
  if (after) snprintf(cursor.queue, sizeof cursor.queue, "%s", td_bundle_name(after));
  struct page page = {out_items, .capacity = capacity};
  pthread_mutex_lock(&store->lock);
  td_queues_visit_items(store, "", &cursor, add_to_page, &page);
  pthread_mutex_unlock(&store->lock);
  return page.count;
}

// Removing queues

// Takes out some of the items up to `last_id`, so that the lock is not held for long. The queue
// ends with its last item.
static void take_out_some(td_store *store, td_item_queue *queue, uint64_t last_id,
                          td_items *removed) {
  enum { ITEMS_PER_HOLD = 256 };
  td_queue_item *item;
  for (size_t i = 0; i < ITEMS_PER_HOLD && (item = item_after(queue, 0)) && item->id <= last_id;
       i++)
    td_queue_take_out(store, item, removed);
  if (queue->figures.length == 0) td_queue_end(store, queue);
}

// The items that are pushed meanwhile stay, as if the queue had been removed before they came.
td_code td_queue_remove(td_store *store, const char *name, td_error *error) {
  if (!td_queue_device(store, name))
    return td_fail(error, TD_NOT_FOUND, "there is no queue %s", td_quote(name).text);
  for (uint64_t last_id = 0;;) {
    td_items removed = LIST_HEAD_INITIALIZER(removed);
    pthread_mutex_lock(&store->lock);
    if (!last_id) last_id = store->versions.last;
    td_code code = td_queue_prepare_saving(store, name, NULL, true, error);
    td_item_queue *queue = code ? NULL : td_queue_find(store, name);
    if (queue) take_out_some(store, queue, last_id, &removed);
    pthread_mutex_unlock(&store->lock);
    if (LIST_EMPTY(&removed)) return code;
    code = td_items_discard(store, &removed, error);
    if (code) return td_wrap(error, code, "some of the queue's items are left");
  }
}

void td_queue_free_items(td_store *store, td_item_queue *queue) {
  for (td_queue_item *item; (item = RB_ROOT(&queue->ready)); td_item_destroy(store, item))
    RB_REMOVE(td_item_tree, &queue->ready, item);
}
