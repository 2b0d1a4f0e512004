// Multiplying matrices on the calling thread, with the system's CBLAS.
#ifndef TD_KERNELS_BLAS_H
#define TD_KERNELS_BLAS_H

#include "tensord/view.h"

// Row-major. If it is transposed, its memory holds the transpose.
typedef struct td_matrix {
  const char *data;
  uint64_t stride; // Between the rows in memory, in elements.
  bool is_transposed;
} td_matrix;

// c += a b, where `a` has `rows` by `depth` elements and `b` has `depth` by `columns`.
typedef struct td_product {
  td_dtype dtype;
  uint64_t rows, columns, depth;
  td_matrix a, b;
  char *c;
  uint64_t c_stride;
} td_product;

// Loads the library, once and for ever. Fails with TD_FAILED_PRECONDITION if there is none.
TD_MUST_USE td_code td_blas_load(td_error *error);

// Whether it is of floats, and its sizes fit CBLAS's ints.
bool td_blas_takes(const td_product *product);

// For a product that it takes and that is not empty, once it is loaded. Any thread may call it.
void td_blas_multiply(const td_product *product);

#endif
