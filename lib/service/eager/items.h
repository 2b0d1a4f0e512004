// Reading an EnqueueRequest as it arrives. It is read to its end before any item runs, since in
// TensorFlow malformed protobuf anywhere keeps them all from running.
#ifndef TD_SERVICE_EAGER_ITEMS_H
#define TD_SERVICE_EAGER_ITEMS_H

#include <sys/queue.h>

#include "codec/walker.h"
#include "service/eager/operation.h"

// The numbers of their fields in a QueueItem.
typedef enum td_item_kind {
  TD_ITEM_NOTHING,
  TD_ITEM_DECREF,
  TD_ITEM_OPERATION,
  TD_ITEM_SEND_TENSOR,
  TD_ITEM_REGISTER_FUNCTION,
  TD_ITEM_CLEANUP_FUNCTION,
  TD_ITEM_SYNC,
  TD_ITEM_SEND_PACKED_HANDLE,
  TD_ITEM_REMOVE_FUNCTION,
  TD_ITEM_KINDS,
} td_item_kind;

typedef struct td_item {
  STAILQ_ENTRY(td_item) link;
  td_item_kind kind;
  td_error *fault; // Why a tensor is bad.
  td_op tensors;   // Those of a send_tensor, which it holds.
  union {
    td_handle_id decref;
    td_operation operation; // For a packed handle too, whose parts are the inputs.
    struct {
      td_span def;
      td_span library;
      bool is_component;
    } function;
    int64_t step_id;
    const char *function_name;
  };
} td_item;

// Starts zeroed.
typedef struct td_items {
  td_call *call;
  td_walker walker;
  td_arena arena;
  bool has_context_id;
  uint64_t context_id;
  STAILQ_HEAD(, td_item) list;
  td_item *last;
  size_t effort; // The items and their tensors.
} td_items;

// Starts on a request of `size` bytes.
void td_items_begin(td_items *items, td_call *call, uint64_t size);

// As the `feed` of a td_intake.
TD_MUST_USE td_code td_items_feed(td_items *items, td_span *piece);

// Leaves it zeroed.
void td_items_fini(td_items *items);

#endif
