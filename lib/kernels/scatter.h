// Putting rows into a table, for the ops that pick them by indices and those that do by tuples.
#ifndef TD_KERNELS_SCATTER_H
#define TD_KERNELS_SCATTER_H

#include "kernels/access.h"
#include "kernels/loops.h"

// The table and the updates are items; see items.h.
typedef struct td_scatter {
  td_binary_loop *loop; // NULL to overwrite.
  char *table;
  const char *updates;
  uint64_t stride; // From the update of one row to that of the next.
  uint64_t row_length;
  uint64_t row_size;
} td_scatter;

// Its argument is a td_scatter.
td_row_function td_scatter_row;

// Opens the update, and makes its one variable the table. The rows must have been checked.
TD_MUST_USE td_code td_update_scatter(td_update *update, const td_view *rows, td_scatter *work);

#endif
