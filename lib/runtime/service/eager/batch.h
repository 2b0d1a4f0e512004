// A batch is one EnqueueRequest, from its first byte to its response. Each item finishes before the
// next begins, even in an asynchronous context.
#ifndef TD_RUNTIME_SERVICE_EAGER_BATCH_H
#define TD_RUNTIME_SERVICE_EAGER_BATCH_H

#include "runtime/service/eager/items.h"
#include "runtime/service/eager/remote_inputs.h"

// A batch starts zeroed, and must not move.
typedef struct td_batch {
  td_items items;
  td_context *context;
  td_item *next;                  // The first item that has not been answered.
  bool is_next_noted;             // The context's td_order has been told of `next`.
  td_remote_inputs remote_inputs; // Those of `next`.
  td_bytes answer;                // The QueueResponse for `next`.
  td_bytes response;
} td_batch;

// Starts on a request of `size` bytes, which td_items_feed then reads.
void td_batch_begin(td_batch *batch, td_call *call, uint64_t size);

// Finds the context that the request has named so far. `error` may be NULL.
TD_MUST_USE td_code td_batch_find_context(td_batch *batch, td_error *error);

// Finds the context of a request that has been read whole, and sets `next` to its first item.
TD_MUST_USE td_code td_batch_start(td_batch *batch);

// Runs the next item. After TD_WOULD_BLOCK or TD_WOULD_WAIT, call this function again.
TD_MUST_USE td_code td_batch_run_item(td_batch *batch);

// Adds the current item's answer to the response, and advances `next`.
TD_MUST_USE td_code td_batch_end_item(td_batch *batch);

void td_batch_fini(td_batch *batch);

#endif
