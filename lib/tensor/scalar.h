// Reading one number of any dtype. A complex element is two of these.
#ifndef TD_TENSOR_SCALAR_H
#define TD_TENSOR_SCALAR_H

#include "tensor/dtype.h"

// For the signed, unsigned and bool kinds. A signed value comes sign-extended: cast it to int64_t.
uint64_t td_scalar_integer(const td_dtype_info *info, const void *scalar);

// For every kind but strings. Exact, except for integers beyond 2^53.
double td_scalar_real(const td_dtype_info *info, const void *scalar);

#endif
