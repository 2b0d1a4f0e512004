// Bytes that leave in the order in which they came, and are not moved meanwhile. Starts zeroed, but
// for its allocator.
#ifndef TD_BASE_QUEUE_H
#define TD_BASE_QUEUE_H

#include "base/span.h"
#include "tensord/memory.h"

typedef struct td_queue {
  td_allocator *allocator;
  struct td_queue_block *first;
  struct td_queue_block *last;
  size_t size;
} td_queue;

// After a failure, some of the bytes may have been added.
TD_MUST_USE td_code td_queue_add(td_queue *queue, td_span bytes, td_error *error);

// Gives some of the oldest bytes; none only if the queue is empty.
td_span td_queue_peek(const td_queue *queue);

// Drops at most as many as td_queue_peek gave.
void td_queue_drop(td_queue *queue, size_t size);

// It may be used again.
void td_queue_fini(td_queue *queue);

#endif
