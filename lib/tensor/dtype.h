// Every fact about each dtype, in one table.
#ifndef TD_TENSOR_DTYPE_H
#define TD_TENSOR_DTYPE_H

#include "tensord/view.h"

enum { TD_TENSORFLOW_DTYPE_END = TD_FLOAT4_E2M1FN + 1, TD_DTYPE_END = TD_FLOAT8_E8M0FNU + 1 };

// A handle to one of TensorFlow's objects, which is always a scalar; see codec/resource.h. This
// dtype is not in the table, so whatever checks a dtype refuses it.
#define TD_RESOURCE ((td_dtype)20)

typedef enum td_kind {
  TD_KIND_SIGNED,
  TD_KIND_UNSIGNED,
  TD_KIND_BOOL,
  TD_KIND_FLOAT,
  TD_KIND_COMPLEX,
  TD_KIND_STRING,
} td_kind;

// Which bit patterns of a float are not finite.
typedef enum td_specials {
  TD_SPECIALS_IEEE, // The top exponent is infinity or NaN.
  TD_SPECIALS_FN,   // All ones, with either sign, is NaN.
  TD_SPECIALS_FNUZ, // What would be negative zero is NaN.
  TD_SPECIALS_FNU,  // All ones is NaN. There is no sign and no zero.
  TD_SPECIALS_NONE,
} td_specials;

typedef struct td_dtype_info {
  const char *name;
  td_kind kind;
  uint8_t size;            // The size of an element, in bytes.
  uint8_t field;           // The number of the TensorProto field that lists values of this dtype.
  const char *numpy;       // numpy's code without the byte order, or NULL if numpy lacks the dtype.
  const char *safetensors; // NULL if safetensors lacks the dtype.
  uint8_t bits;            // The bits of a number that does not fill its byte, or 0.
  struct {                 // The format of a float that C lacks.
    uint8_t mantissa_bits;
    uint8_t bias;
    td_specials specials;
  } format;
} td_dtype_info;

// Returns NULL for a number that is no td_dtype.
const td_dtype_info *td_dtype_info_of(td_dtype dtype);

// Returns TD_NO_DTYPE for a name that td_dtype_name does not give.
td_dtype td_dtype_named(const char *name);

// Returns the dtype of the two values in each byte of a paired dtype, and otherwise TD_NO_DTYPE.
static inline td_dtype td_dtype_of_pair(td_dtype dtype) {
  return dtype == TD_FLOAT4_E2M1FN_X2 ? TD_FLOAT4_E2M1FN : TD_NO_DTYPE;
}

// Fails with TD_INVALID_ARGUMENT, naming the dtype if TensorFlow has one of that number.
TD_MUST_USE td_code td_dtype_check(td_dtype dtype, td_error *error);

// Returns the size of the unit that has a byte order: an element, or half of a complex one.
static inline size_t td_scalar_size(const td_dtype_info *info) {
  return info->kind == TD_KIND_COMPLEX ? info->size / 2U : info->size;
}

#endif
