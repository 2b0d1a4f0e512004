// The inside of a queue, for the files of this folder. Every function here needs the store's lock,
// unless its comment says otherwise.
#ifndef TD_STORE_QUEUE_INTERNAL_H
#define TD_STORE_QUEUE_INTERNAL_H

#include "base/memory/pool.h"
#include "store/internal.h"

// An item is *ready* for a consumer unless it has a holder.
typedef struct td_queue_item {
  td_bundle *bundle;
  uint64_t id;
  struct td_item_queue *queue;
  RB_ENTRY(td_queue_item) node; // In its queue's `ready` or `leased`.
  uint64_t lease;               // The last lease that it was on, or 0.
  uint32_t deliveries;
  td_party *holder;
  LIST_ENTRY(td_queue_item) link; // In its holder's list, or in a td_items on its way out.
  uint64_t lease_end;             // On td_steady_now's clock.
  RB_ENTRY(td_queue_item) lease_node;
} td_queue_item;

typedef LIST_HEAD(td_items, td_queue_item) td_items;
typedef TAILQ_HEAD(td_line, td_party) td_line;

typedef struct td_item_queue {
  RB_ENTRY(td_item_queue) node;
  const char *name;
  // Both trees are in the order of ids, so an item that returns is ahead of all that came after it.
  RB_HEAD(td_item_tree, td_queue_item) ready, leased;
  // The figures have no device while the queue does not exist, but a push or a party needs it.
  td_queue_figures figures;
  TAILQ_ENTRY(td_item_queue) link; // In the list of emptied queues, if the queue `is_emptied`.
  bool is_emptied;
  uint64_t file_count; // The items that have files.
  // The pushes that have their place, and wait for a device.
  uint64_t pending_length;
  uint64_t pending_size;
  td_line producers; // The first stays in the line while it tries to push.
  td_line consumers; // One leaves the line when it is woken, so each item wakes another.
} td_item_queue;

struct td_party {
  td_store *store;
  td_waker waker;
  td_items items;
  uint64_t held_size; // Of the data of those items.
  // The queue that the party waits for. Only the party's own thread changes these two.
  td_item_queue *queue;
  bool is_producer;
  bool is_in_line;
  TAILQ_ENTRY(td_party) link;
  bool has_news;
  bool is_armed;
};

static inline td_allocator *td_queue_allocator(const td_store *store) {
  return td_pool_allocator(store->devices.context.options.pool);
}

// table.c

// Returns NULL if the table has no such queue.
td_item_queue *td_queue_find(td_store *store, const char *name);

// These two walk the queues in the order of their names, and return NULL past the last.
td_item_queue *td_queue_first_from(td_store *store, const char *name);
td_item_queue *td_queue_next(td_item_queue *queue);

// Finds or adds a queue. Call td_queue_close before the lock is let go of.
TD_MUST_USE td_code td_queue_open(td_store *store, const char *name, td_item_queue **out_queue,
                                  td_error *error);

// Frees the queue if it does not exist, and nothing needs it. Accepts NULL.
void td_queue_close(td_store *store, td_item_queue *queue);

// Has a queue that is empty cease to exist, and closes it.
void td_queue_end(td_store *store, td_item_queue *queue);

void td_queue_set_emptied(td_queue_table *table, td_item_queue *queue, bool is_emptied);

// No quota counts an empty queue, so only so many are remembered. This ends those beyond that, and
// may free any of them.
void td_queue_forget_emptied(td_store *store);

// td_claim_prepare_saving, for a change to a queue. It may let go of the lock.
TD_MUST_USE td_code td_queue_prepare_saving(td_store *store, const char *name,
                                            const td_bundle *added, bool may_block,
                                            td_error *error);

// items.c

// Each of these returns NULL if there is no such item.
td_queue_item *td_queue_find_item(td_item_queue *queue, uint64_t id);
td_queue_item *td_queue_oldest_ready(td_item_queue *queue);

// Moves an item to the tree for its new holder, which is NULL to make it ready.
void td_item_set_holder(td_queue_item *item, td_party *holder);

// The lock is not needed for these two. The second releases the item's bundle, and accepts NULL.
td_queue_item *td_item_create(td_store *store, td_error *error);
void td_item_destroy(td_store *store, td_queue_item *item);

// Makes a new item ready, with a bundle that has its version. It retains the bundle.
void td_queue_append(td_store *store, td_item_queue *queue, td_queue_item *item, td_bundle *bundle);

// Moves an item out of its queue and its lease, into `removed`.
void td_queue_take_out(td_store *store, td_queue_item *item, td_items *removed);

// Erases and frees items that have been taken out, without the lock. It blocks if they have files.
// An item whose file cannot be erased is put back.
TD_MUST_USE td_code td_items_discard(td_store *store, td_items *removed, td_error *error);

// Frees the items of a store that is being destroyed, and leaves their files. It needs no lock.
void td_queue_free_items(td_store *store, td_item_queue *queue);

// lease.c

// Ends an item's lease, if it has one.
void td_item_end_lease(td_store *store, td_queue_item *item);

// Ends an item's lease, and offers the item to the next consumer.
void td_item_return(td_store *store, td_queue_item *item);

// The lock must not be held.
void td_lease_timer_stop(td_store *store);

// party.c

void td_party_tell(td_party *party);

// Puts the party in one of the queue's lines, unless it is there.
void td_party_join(td_party *party, td_item_queue *queue, bool is_producer);
void td_party_leave(td_party *party);

// Each of these wakes the first party of a line, if that has any.
void td_queue_call_producer(td_item_queue *queue);
void td_queue_call_consumer(td_item_queue *queue);

#endif
