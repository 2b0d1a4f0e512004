// Many matrix products of one shape, cut into tiles for the executor's threads.
#ifndef TD_KERNELS_PRODUCTS_H
#define TD_KERNELS_PRODUCTS_H

#include "kernels/blas.h"
#include "kernels/grid.h"

// A part of a matrix.
typedef struct td_matrix_block {
  uint64_t row, rows;
  uint64_t column, columns;
} td_matrix_block;

typedef struct td_products {
  td_product first; // No size may be 0.
  td_grid batch;    // How far each product's `a` and `b` are from the first's, in bytes.
  uint64_t c_step;  // And each `c` from the one before.
  // Optional, for an `a` that is nowhere in memory: writes a block of it, row after row. `data` is
  // what its data would be.
  void (*gather)(const void *source, const char *data, td_matrix_block block, char *out);
  const void *source;
} td_products;

// Sets each `c` to its product. It stops soon if it is cancelled, and its scratch memory is a few
// MiB for each thread at most.
TD_MUST_USE td_code td_products_compute(td_kernel_context *context, const td_products *products);

#endif
