// The lines in which producers wait for room, and consumers for items.
#include "base/assert.h"
#include "base/memory/allocator.h"
#include "store/queue/internal.h"

// A full daemon must still let its queues be emptied.
static td_allocator *allocator_of(const td_store *store) {
  return td_pool_overdraft_allocator(store->devices.context.options.pool);
}

td_code td_party_create(td_store *store, td_waker waker, td_party **out_party, td_error *error) {
  td_party *self = *out_party = td_allocate(allocator_of(store), sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_party){.store = store, .waker = waker};
  return TD_OK;
}

void td_party_destroy(td_party *party) {
  if (!party) return;
  td_store *store = party->store;
  pthread_mutex_lock(&store->lock);
  party->is_armed = false;
  td_party_leave(party);
  while (!LIST_EMPTY(&party->items))
    td_item_return(store, LIST_FIRST(&party->items));
  pthread_mutex_unlock(&store->lock);
  td_deallocate(allocator_of(store), party, sizeof *party);
}

bool td_party_holds_items(td_party *party) {
  pthread_mutex_lock(&party->store->lock);
  bool holds_items = !LIST_EMPTY(&party->items);
  pthread_mutex_unlock(&party->store->lock);
  return holds_items;
}

uint64_t td_party_held_size(td_party *party) {
  pthread_mutex_lock(&party->store->lock);
  uint64_t size = party->held_size;
  pthread_mutex_unlock(&party->store->lock);
  return size;
}

// Waking

void td_party_tell(td_party *party) {
  party->has_news = true;
  if (party->is_armed) party->waker.wake(party->waker.context);
  party->is_armed = false;
}

bool td_party_arm(td_party *party) {
  pthread_mutex_lock(&party->store->lock);
  bool is_armed = party->is_armed = !party->has_news;
  party->has_news = false;
  pthread_mutex_unlock(&party->store->lock);
  return is_armed;
}

void td_queue_call_producer(td_item_queue *queue) {
  if (!TAILQ_EMPTY(&queue->producers)) td_party_tell(TAILQ_FIRST(&queue->producers));
}

void td_queue_call_consumer(td_item_queue *queue) {
  td_party *first = TAILQ_FIRST(&queue->consumers);
  if (!first) return;
  TAILQ_REMOVE(&queue->consumers, first, link);
  first->is_in_line = false;
  td_party_tell(first);
}

// Lines

// A consumer that was woken, but found its item gone, has its place at the front back.
void td_party_join(td_party *party, td_item_queue *queue, bool is_producer) {
  TD_ASSERT(!party->queue || (party->queue == queue && party->is_producer == is_producer));
  if (party->is_in_line) return;
  td_line *line = is_producer ? &queue->producers : &queue->consumers;
  party->is_in_line = true;
  party->has_news = false;
  if (party->queue) {
    TAILQ_INSERT_HEAD(line, party, link);
    return;
  }
  TAILQ_INSERT_TAIL(line, party, link);
  party->queue = queue;
  party->is_producer = is_producer;
  ++*(is_producer ? &queue->figures.waiting_producers : &queue->figures.waiting_consumers);
}

// A party that leaves passes on the turn that it had, or the item that it was woken for.
void td_party_leave(td_party *party) {
  td_item_queue *queue = party->queue;
  if (!queue) return;
  if (party->is_producer) {
    bool had_turn = TAILQ_FIRST(&queue->producers) == party;
    TAILQ_REMOVE(&queue->producers, party, link);
    queue->figures.waiting_producers--;
    if (had_turn) td_queue_call_producer(queue);
  } else {
    if (party->is_in_line) TAILQ_REMOVE(&queue->consumers, party, link);
    queue->figures.waiting_consumers--;
    if (!RB_EMPTY(&queue->ready)) td_queue_call_consumer(queue);
  }
  party->queue = NULL;
  party->is_in_line = party->is_armed = false;
  td_queue_close(party->store, queue);
}

void td_party_end_wait(td_party *party) {
  if (!party->queue) return;
  pthread_mutex_lock(&party->store->lock);
  td_party_leave(party);
  pthread_mutex_unlock(&party->store->lock);
}

bool td_queue_take_turn(td_party *party, const char *name) {
  pthread_mutex_lock(&party->store->lock);
  td_item_queue *queue = td_queue_find(party->store, name);
  const td_party *first = queue ? TAILQ_FIRST(&queue->producers) : NULL;
  bool is_behind = first && first != party;
  if (is_behind) td_party_join(party, queue, true);
  pthread_mutex_unlock(&party->store->lock);
  return !is_behind;
}

// A party that was not in the line has missed any room that came since its push, so it starts with
// news.
td_code td_queue_await_room(td_party *party, const char *name, td_error *error) {
  if (party->queue) return TD_OK;
  td_item_queue *queue;
  pthread_mutex_lock(&party->store->lock);
  td_code code = td_queue_open(party->store, name, &queue, error);
  if (code == TD_OK) td_party_join(party, queue, true);
  party->has_news = true;
  pthread_mutex_unlock(&party->store->lock);
  return code;
}
