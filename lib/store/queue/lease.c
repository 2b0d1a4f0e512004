// An item's time with a consumer: from the pop to its confirmation or its return.
#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "device/transfer.h"
#include "store/queue/internal.h"

static int compare_ends(const td_queue_item *a, const td_queue_item *b) {
  if (a->lease_end != b->lease_end) return a->lease_end < b->lease_end ? -1 : 1;
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_lease_tree, td_queue_item, lease_node, compare_ends,
                     __attribute__((unused)) static)

// The end of a lease

static void schedule_end(td_queue_table *table, td_queue_item *item, uint64_t end) {
  item->lease_end = end;
  RB_INSERT(td_lease_tree, &table->leases, item);
  if (end >= table->timer_wakes_at) return;
  table->timer_wakes_at = end;
  pthread_cond_signal(&table->timer_changed);
}

void td_item_end_lease(td_store *store, td_queue_item *item) {
  if (!item->holder) return;
  RB_REMOVE(td_lease_tree, &store->queues.leases, item);
  LIST_REMOVE(item, link);
  item->holder->held_size -= item->bundle->size;
  item->queue->figures.leased--;
  if (LIST_EMPTY(&item->holder->items)) td_party_tell(item->holder);
}

void td_item_return(td_store *store, td_queue_item *item) {
  td_item_end_lease(store, item);
  td_item_set_holder(item, NULL);
  item->queue->figures.returned++;
  td_queue_call_consumer(item->queue);
}

// A lease that is confirmed leaves the timer as it is. So a busy queue wakes it once in a lease's
// time, and not once for each item.
static void *run_timer(void *argument) {
  td_store *store = argument;
  td_queue_table *table = &store->queues;
  pthread_mutex_lock(&store->lock);
  while (table->has_timer) {
    uint64_t now = td_steady_now();
    uint64_t time = table->timer_wakes_at;
    if (time == UINT64_MAX) {
      pthread_cond_wait(&table->timer_changed, &store->lock);
    } else if (now < time) {
      pthread_cond_timedwait(
          &table->timer_changed, &store->lock,
          &(struct timespec){(time_t)(time / 1000000), (long)(time % 1000000 * 1000)});
    } else {
      td_queue_item *first;
      while ((first = RB_MIN(td_lease_tree, &table->leases)) && first->lease_end <= now)
        td_item_return(store, first);
      table->timer_wakes_at = first ? first->lease_end : UINT64_MAX;
    }
  }
  pthread_mutex_unlock(&store->lock);
  return NULL;
}

static td_code start_timer(td_store *store, td_error *error) {
  td_queue_table *table = &store->queues;
  int errnum = table->has_timer ? 0 : pthread_create(&table->timer, NULL, run_timer, store);
  if (errnum) return td_fail_errno(error, errnum, "cannot start the thread that ends leases");
  table->has_timer = true;
  return TD_OK;
}

void td_lease_timer_stop(td_store *store) {
  td_queue_table *table = &store->queues;
  pthread_mutex_lock(&store->lock);
  bool had_timer = table->has_timer;
  table->has_timer = false;
  pthread_cond_signal(&table->timer_changed);
  pthread_mutex_unlock(&store->lock);
  if (had_timer) pthread_join(table->timer, NULL);
}

// Popping

static void lease_to(td_party *party, td_queue_item *item, uint64_t end, td_popped *popped) {
  td_item_set_holder(item, party);
  LIST_INSERT_HEAD(&party->items, item, link);
  party->held_size += item->bundle->size;
  schedule_end(&party->store->queues, item, end);
  item->lease = popped->lease;
  item->queue->figures.leased++;
  item->deliveries += item->deliveries < UINT32_MAX;
  popped->deliveries[popped->count] = item->deliveries;
  popped->bundles[popped->count++] = td_bundle_retain(item->bundle);
}

// A damaged item would fail every consumer in turn, so it is dropped. Its device has told of it,
// and keeps its file aside.
static td_code pop(td_party *party, const td_pop_plan *plan, td_popped *popped, td_items *damaged,
                   td_error *error) {
  td_store *store = party->store;
  td_item_queue *queue;
  TD_TRY(start_timer(store, error));
  TD_TRY(td_queue_open(store, plan->name, &queue, error));
  uint64_t end = td_steady_now() + plan->lease_ms * 1000;
  popped->lease = ++store->queues.last_lease;
  for (td_queue_item *item; popped->count < plan->count && (item = td_queue_oldest_ready(queue));) {
    if (td_bundle_check_known(item->bundle, NULL) == TD_OK) {
      lease_to(party, item, end, popped);
    } else {
      td_queue_take_out(store, item, damaged);
      queue->figures.dropped++;
    }
  }
  if (popped->count > 0)
    td_party_leave(party);
  else if (plan->waits)
    td_party_join(party, queue, false);
  else
    td_queue_close(store, queue);
  return TD_OK;
}

td_code td_queue_pop(td_party *party, const td_pop_plan *plan, td_popped *inout_popped,
                     td_error *error) {
  td_store *store = party->store;
  td_items damaged = LIST_HEAD_INITIALIZER(damaged);
  inout_popped->count = 0;
  pthread_mutex_lock(&store->lock);
  td_code code = pop(party, plan, inout_popped, &damaged, error);
  pthread_mutex_unlock(&store->lock);
  for (td_queue_item *item = LIST_FIRST(&damaged), *next; item; item = next) {
    next = LIST_NEXT(item, link);
    td_item_destroy(store, item);
  }
  if (code || inout_popped->count > 0) return code;
  return td_fail(error, TD_NOT_FOUND, "queue %s has no item to pop", td_quote(plan->name).text);
}

// Confirming, returning and renewing

typedef enum action { CONFIRM, REQUEUE, RENEW } action;

struct settling {
  td_store *store;
  const td_leased *items;
  action action;
  uint64_t lease_end; // For a renewal.
  td_items confirmed;
};

// A consumer that is late has still done the work, unless another has been given the item since.
// An item that has had no lease in this run of the store may have had one in the last.
static bool settle(struct settling *self, td_queue_item *item) {
  if (!item || (item->lease && item->lease != self->items->lease)) return false;
  if (self->action == CONFIRM) {
    item->queue->figures.confirmed++;
    td_queue_take_out(self->store, item, &self->confirmed);
  } else if (!item->holder) {
    return self->action == REQUEUE;
  } else if (self->action == REQUEUE) {
    td_item_return(self->store, item);
  } else {
    RB_REMOVE(td_lease_tree, &self->store->queues.leases, item);
    schedule_end(&self->store->queues, item, self->lease_end);
  }
  return true;
}

static td_code settle_all(struct settling *self, td_item_queue *queue, td_error *error) {
  const td_leased *items = self->items;
  size_t lost_count = 0;
  uint64_t first_lost = 0;
  for (size_t i = 0; i < items->count; i++) {
    if (settle(self, queue ? td_queue_find_item(queue, items->ids[i]) : NULL)) continue;
    if (lost_count++ == 0) first_lost = items->ids[i];
  }
  if (lost_count == 0) return TD_OK;
  return td_fail(error, TD_ABORTED,
                 "item %" PRIu64 " of queue %s%s is no longer on this lease, so another consumer "
                 "may have it; the lease ran out or lost its connection, or the item is gone",
                 first_lost, td_quote(items->name).text, lost_count > 1 ? ", like others," : "");
}

static td_code confirm(struct settling *self, bool may_block, td_error *error) {
  const char *name = self->items->name;
  TD_TRY(td_queue_prepare_saving(self->store, name, NULL, may_block, error));
  td_item_queue *queue = td_queue_find(self->store, name);
  if (queue && queue->file_count > 0 && !may_block) return TD_WOULD_BLOCK;
  return settle_all(self, queue, error);
}

td_code td_queue_confirm(td_store *store, const td_leased *items, bool may_block, td_error *error) {
  struct settling self = {store, items, .action = CONFIRM};
  pthread_mutex_lock(&store->lock);
  td_code code = confirm(&self, may_block, error);
  pthread_mutex_unlock(&store->lock);
  td_code discarded = td_items_discard(store, &self.confirmed, error);
  return discarded ? td_wrap(error, discarded, "an item stays in its queue") : code;
}

static td_code lock_and_settle(struct settling *self, td_error *error) {
  pthread_mutex_lock(&self->store->lock);
  td_code code = settle_all(self, td_queue_find(self->store, self->items->name), error);
  pthread_mutex_unlock(&self->store->lock);
  return code;
}

td_code td_queue_requeue(td_store *store, const td_leased *items, td_error *error) {
  return lock_and_settle(&(struct settling){store, items, .action = REQUEUE}, error);
}

td_code td_queue_renew(td_store *store, const td_leased *items, uint64_t lease_ms,
                       td_error *error) {
  uint64_t end = td_steady_now() + lease_ms * 1000;
  return lock_and_settle(&(struct settling){store, items, .action = RENEW, .lease_end = end},
                         error);
}
