// Plain descriptions of tensors, common to the core library and the client library.
// Nothing here allocates, and any thread may call any of it.
#ifndef TENSORD_VIEW_H
#define TENSORD_VIEW_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tensord/status.h"

#ifdef __cplusplus
extern "C" {
#endif

// TensorFlow's plain dtypes with TensorFlow's numbers, and then those that it lacks.
typedef enum td_dtype {
  TD_NO_DTYPE = 0,
  TD_FLOAT32 = 1,
  TD_FLOAT64 = 2,
  TD_INT32 = 3,
  TD_UINT8 = 4,
  TD_INT16 = 5,
  TD_INT8 = 6,
  TD_STRING = 7,
  TD_COMPLEX64 = 8,
  TD_INT64 = 9,
  TD_BOOL = 10,
  TD_QINT8 = 11,
  TD_QUINT8 = 12,
  TD_QINT32 = 13,
  TD_BFLOAT16 = 14,
  TD_QINT16 = 15,
  TD_QUINT16 = 16,
  TD_UINT16 = 17,
  TD_COMPLEX128 = 18,
  TD_FLOAT16 = 19,
  TD_UINT32 = 22,
  TD_UINT64 = 23,
  TD_FLOAT8_E5M2 = 24,
  TD_FLOAT8_E4M3FN = 25,
  TD_FLOAT8_E4M3FNUZ = 26,
  TD_FLOAT8_E4M3B11FNUZ = 27,
  TD_FLOAT8_E5M2FNUZ = 28,
  TD_INT4 = 29,
  TD_UINT4 = 30,
  TD_INT2 = 31,
  TD_UINT2 = 32,
  TD_FLOAT4_E2M1FN = 33,

  // These count down from 63, which leaves TensorFlow room for more.
  TD_FLOAT8_E8M0FNU = 63,
  TD_FLOAT4_E2M1FN_X2 = 62, // An element is a byte of two values, the first in its low bits.
  TD_FLOAT6_E2M3FN = 61,
  TD_FLOAT6_E3M2FN = 60,
  TD_FLOAT8_E3M4 = 59,
  TD_FLOAT8_E4M3 = 58,
  TD_COMPLEX32 = 57,
  // PyTorch's bits with no meaning of their own. An element of any but TD_BITS16 is a byte.
  TD_BITS8 = 56,
  TD_BITS16 = 55,
  TD_BITS1X8 = 54,
  TD_BITS2X4 = 53,
  TD_BITS4X2 = 52,
} td_dtype;

// A tensor whose memory belongs to someone else.
//
// The data is laid out as TensorProto's `tensor_content`: row-major and little-endian, with a whole
// byte for each bool (0 or 1) and each number of fewer than 8 bits. For strings, see
// td_strings_pack.
typedef struct td_view {
  const char *name; // Its name in a bundle. NULL and "" both mean that it has none.
  td_dtype dtype;
  size_t rank;
  const int64_t *dims;
  const void *data; // NULL when the view only describes the tensor.
  uint64_t size;    // Of the data, in bytes.
} td_view;

// One entry of a bundle's metadata. Both strings are UTF-8.
typedef struct td_metadata {
  const char *key;
  const char *value;
} td_metadata;

// Returns a static name such as "float32", or NULL for a number that is no td_dtype.
TD_API const char *td_dtype_name(td_dtype dtype);

// Returns the bytes in one element; 0 for TD_STRING and for a number that is no td_dtype.
TD_API size_t td_dtype_size(td_dtype dtype);

// Counts the elements and the bytes that the view's dtype and shape call for. Strings vary in
// length, so for them `out_size` is the least possible: one byte an element.
// Fails with TD_INVALID_ARGUMENT for an unknown dtype, or a shape that TensorFlow would refuse.
TD_API TD_MUST_USE td_code td_view_measure(const td_view *view, uint64_t *out_count,
                                           uint64_t *out_size, td_error *error);

// One element of a string tensor: any bytes, with no terminator.
typedef struct td_string {
  const void *data;
  size_t size;
} td_string;

// Lays strings out as a tensor's data: every length as a protobuf varint, then every string's
// bytes. Returns the size of that, and writes it only if it is at most `capacity`.
TD_API size_t td_strings_pack(const td_string *strings, size_t count, void *data, size_t capacity);

// Points `out_strings`, which has room for every element, into the data of a string tensor.
// Fails with TD_INVALID_ARGUMENT if the view is no valid string tensor.
TD_API TD_MUST_USE td_code td_strings_unpack(const td_view *view, td_string *out_strings,
                                             td_error *error);

#ifdef __cplusplus
}
#endif

#endif
