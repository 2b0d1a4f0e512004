// The part of a bundle that a FetchRequest asks for.
#ifndef TD_SERVICE_SELECTION_H
#define TD_SERVICE_SELECTION_H

#include "service/call.h"

// Bytes of one tensor.
typedef struct td_slice {
  size_t index;
  uint64_t offset;
  uint64_t size;
} td_slice;

// What it points to is in the call's arena.
typedef struct td_selection {
  td_bundle *bundle;
  size_t count;
  uint64_t size;
  const uint32_t *chosen; // Indexes of tensors; NULL for all of them.
  // With a range of rows: the shape of that, and its bytes. Strings have two slices, their lengths
  // and their text; otherwise the second is empty.
  const int64_t *dims;
  td_slice rows[2];
} td_selection;

// Set `bundle` first, and leave the rest zero.
TD_MUST_USE td_code td_select(td_selection *selection, td_call *call,
                              const Tensord__V1__FetchRequest *request);

// Describes the tensor at this place among those selected.
td_view td_selection_view(const td_selection *selection, size_t place);

// The slices, taken in order, are the selection's data. Without rows, each is a whole tensor.
td_slice td_selection_slice(const td_selection *selection, size_t number);

#endif
