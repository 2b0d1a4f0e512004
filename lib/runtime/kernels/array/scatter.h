// Writes rows into a table, for the scatter ops that choose rows by index and those that choose
// them by tuples of indices.
#ifndef TD_RUNTIME_KERNELS_ARRAY_SCATTER_H
#define TD_RUNTIME_KERNELS_ARRAY_SCATTER_H

#include "runtime/kernels/state/access.h"
#include "runtime/kernels/support/half.h"

// The table and the updates are arrays of items; see items.h.
typedef struct td_scatter {
  td_binary_loop *loop; // Combines a row with its update, or is NULL to overwrite the row.
  td_dtype dtype;
  char *table;
  const char *updates;
  uint64_t stride; // The bytes from one row's update to the next.
  uint64_t row_length;
  uint64_t row_size;
} td_scatter;

// The argument of td_scatter_row is a td_scatter.
td_row_function td_scatter_row;

// Opens the update, and scatters into its one variable. The caller has checked the row numbers.
TD_MUST_USE td_code td_update_scatter(td_update *update, const td_view *rows, td_scatter *work);

#endif
