#include "tensor/dtype.h"

#include <string.h>

#include "base/error.h"

// clang-format off
static const td_dtype_info table[TD_DTYPE_END] = {
  [TD_BOOL]       = {"bool",       TD_KIND_BOOL,      1, 11, "b1",  "BOOL", 0, {0}},
  [TD_INT2]       = {"int2",       TD_KIND_SIGNED,    1,  7, NULL,  NULL,   2, {0}},
  [TD_INT4]       = {"int4",       TD_KIND_SIGNED,    1,  7, NULL,  NULL,   4, {0}},
  [TD_INT8]       = {"int8",       TD_KIND_SIGNED,    1,  7, "i1",  "I8",   0, {0}},
  [TD_INT16]      = {"int16",      TD_KIND_SIGNED,    2,  7, "i2",  "I16",  0, {0}},
  [TD_INT32]      = {"int32",      TD_KIND_SIGNED,    4,  7, "i4",  "I32",  0, {0}},
  [TD_INT64]      = {"int64",      TD_KIND_SIGNED,    8, 10, "i8",  "I64",  0, {0}},
  [TD_UINT2]      = {"uint2",      TD_KIND_UNSIGNED,  1,  7, NULL,  NULL,   2, {0}},
  [TD_UINT4]      = {"uint4",      TD_KIND_UNSIGNED,  1,  7, NULL,  NULL,   4, {0}},
  [TD_UINT8]      = {"uint8",      TD_KIND_UNSIGNED,  1,  7, "u1",  "U8",   0, {0}},
  [TD_UINT16]     = {"uint16",     TD_KIND_UNSIGNED,  2,  7, "u2",  "U16",  0, {0}},
  [TD_UINT32]     = {"uint32",     TD_KIND_UNSIGNED,  4, 16, "u4",  "U32",  0, {0}},
  [TD_UINT64]     = {"uint64",     TD_KIND_UNSIGNED,  8, 17, "u8",  "U64",  0, {0}},
  [TD_QINT8]      = {"qint8",      TD_KIND_SIGNED,    1,  7, NULL,  NULL,   0, {0}},
  [TD_QINT16]     = {"qint16",     TD_KIND_SIGNED,    2,  7, NULL,  NULL,   0, {0}},
  [TD_QINT32]     = {"qint32",     TD_KIND_SIGNED,    4,  7, NULL,  NULL,   0, {0}},
  [TD_QUINT8]     = {"quint8",     TD_KIND_UNSIGNED,  1,  7, NULL,  NULL,   0, {0}},
  [TD_QUINT16]    = {"quint16",    TD_KIND_UNSIGNED,  2,  7, NULL,  NULL,   0, {0}},
  [TD_BITS8]      = {"bits8",      TD_KIND_UNSIGNED,  1,  7, NULL,  NULL,   0, {0}},
  [TD_BITS16]     = {"bits16",     TD_KIND_UNSIGNED,  2,  7, NULL,  NULL,   0, {0}},
  [TD_BITS1X8]    = {"bits1x8",    TD_KIND_UNSIGNED,  1,  7, NULL,  NULL,   0, {0}},
  [TD_BITS2X4]    = {"bits2x4",    TD_KIND_UNSIGNED,  1,  7, NULL,  NULL,   0, {0}},
  [TD_BITS4X2]    = {"bits4x2",    TD_KIND_UNSIGNED,  1,  7, NULL,  NULL,   0, {0}},
  [TD_FLOAT16]    = {"float16",    TD_KIND_FLOAT,     2, 13, "f2",  "F16",  0, {10, 15, TD_SPECIALS_IEEE}},
  [TD_BFLOAT16]   = {"bfloat16",   TD_KIND_FLOAT,     2, 13, NULL,  "BF16", 0, {7, 127, TD_SPECIALS_IEEE}},
  [TD_FLOAT32]    = {"float32",    TD_KIND_FLOAT,     4,  5, "f4",  "F32",  0, {0}},
  [TD_FLOAT64]    = {"float64",    TD_KIND_FLOAT,     8,  6, "f8",  "F64",  0, {0}},
  [TD_COMPLEX32]  = {"complex32",  TD_KIND_COMPLEX,   4, 13, NULL,  NULL,   0, {10, 15, TD_SPECIALS_IEEE}},
  [TD_COMPLEX64]  = {"complex64",  TD_KIND_COMPLEX,   8,  9, "c8",  "C64",  0, {0}},
  [TD_COMPLEX128] = {"complex128", TD_KIND_COMPLEX,  16, 12, "c16", NULL,   0, {0}},
  [TD_STRING]     = {"string",     TD_KIND_STRING,    0,  8, NULL,  NULL,   0, {0}},

  [TD_FLOAT8_E5M2]        = {"float8_e5m2",        TD_KIND_FLOAT, 1, 18, NULL, "F8_E5M2",     0, {2, 15, TD_SPECIALS_IEEE}},
  [TD_FLOAT8_E5M2FNUZ]    = {"float8_e5m2fnuz",    TD_KIND_FLOAT, 1, 18, NULL, "F8_E5M2FNUZ", 0, {2, 16, TD_SPECIALS_FNUZ}},
  [TD_FLOAT8_E4M3FN]      = {"float8_e4m3fn",      TD_KIND_FLOAT, 1, 18, NULL, "F8_E4M3",     0, {3,  7, TD_SPECIALS_FN}},
  [TD_FLOAT8_E4M3FNUZ]    = {"float8_e4m3fnuz",    TD_KIND_FLOAT, 1, 18, NULL, "F8_E4M3FNUZ", 0, {3,  8, TD_SPECIALS_FNUZ}},
  [TD_FLOAT8_E4M3B11FNUZ] = {"float8_e4m3b11fnuz", TD_KIND_FLOAT, 1, 18, NULL, NULL,          0, {3, 11, TD_SPECIALS_FNUZ}},
  [TD_FLOAT8_E4M3]        = {"float8_e4m3",        TD_KIND_FLOAT, 1, 18, NULL, NULL,          0, {3,  7, TD_SPECIALS_IEEE}},
  [TD_FLOAT8_E3M4]        = {"float8_e3m4",        TD_KIND_FLOAT, 1, 18, NULL, NULL,          0, {4,  3, TD_SPECIALS_IEEE}},
  [TD_FLOAT8_E8M0FNU]     = {"float8_e8m0fnu",     TD_KIND_FLOAT, 1, 18, NULL, "F8_E8M0",     0, {0, 127, TD_SPECIALS_FNU}},
  [TD_FLOAT6_E2M3FN]      = {"float6_e2m3fn",      TD_KIND_FLOAT, 1, 18, NULL, "F6_E2M3",     6, {3,  1, TD_SPECIALS_NONE}},
  [TD_FLOAT6_E3M2FN]      = {"float6_e3m2fn",      TD_KIND_FLOAT, 1, 18, NULL, "F6_E3M2",     6, {2,  3, TD_SPECIALS_NONE}},
  [TD_FLOAT4_E2M1FN]      = {"float4_e2m1fn",      TD_KIND_FLOAT, 1, 18, NULL, "F4",          4, {1,  1, TD_SPECIALS_NONE}},
  [TD_FLOAT4_E2M1FN_X2]   = {"float4_e2m1fn_x2",   TD_KIND_FLOAT, 1, 18, NULL, "F4",          0, {0}},
};
// clang-format on

const td_dtype_info *td_dtype_info_of(td_dtype dtype) {
  return (unsigned)dtype < TD_DTYPE_END && table[dtype].name ? &table[dtype] : NULL;
}

const char *td_dtype_name(td_dtype dtype) {
  const td_dtype_info *info = td_dtype_info_of(dtype);
  return info ? info->name : NULL;
}

td_dtype td_dtype_named(const char *name) {
  for (td_dtype dtype = 0; dtype < (td_dtype)TD_DTYPE_END; dtype++) {
    if (table[dtype].name && strcmp(table[dtype].name, name) == 0) return dtype;
  }
  return TD_NO_DTYPE;
}

size_t td_dtype_size(td_dtype dtype) {
  const td_dtype_info *info = td_dtype_info_of(dtype);
  return info ? info->size : 0;
}

td_code td_dtype_check(td_dtype dtype, td_error *error) {
  enum { DT_VARIANT = 21, REF_OFFSET = 100 };
  if (td_dtype_info_of(dtype)) return TD_OK;
  int number = (int)dtype;
  if (dtype == TD_NO_DTYPE) return td_fail(error, TD_INVALID_ARGUMENT, "the dtype is missing");
  if (dtype == TD_RESOURCE || number == DT_VARIANT)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "%s tensors are not supported: they hold TensorFlow objects, not plain values",
                   dtype == TD_RESOURCE ? "resource (DT_RESOURCE)" : "variant (DT_VARIANT)");
  if (number > REF_OFFSET && number < REF_OFFSET + TD_TENSORFLOW_DTYPE_END)
    return td_fail(error, TD_INVALID_ARGUMENT, "dtype %d is a reference (_REF) type", number);
  return td_fail(error, TD_INVALID_ARGUMENT, "dtype %d is unknown", number);
}
