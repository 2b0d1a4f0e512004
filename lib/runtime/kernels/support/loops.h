// What the arithmetic kernels share; above all, loops over contiguous elements, one for each dtype.
#ifndef TD_RUNTIME_KERNELS_SUPPORT_LOOPS_H
#define TD_RUNTIME_KERNELS_SUPPORT_LOOPS_H

#include <string.h>

#include "base/numbers.h"
#include "runtime/kernels/builtins.h"
#include "runtime/kernels/support/shape.h"

// Compiles a function for AVX2 as well, and has the dynamic loader choose the version. Sanitizer
// builds do without, because the loader would choose before the sanitizer's runtime is ready. FMA
// is left out, so that every x86 CPU rounds alike.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define TD_VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define TD_VECTORISED
#endif

// Marks a function that a TD_VECTORISED function calls in its loop.
#define TD_INLINE static inline __attribute__((always_inline))

// Promises that the iterations of the next loop are independent. It needs no OpenMP runtime.
#define TD_SIMD _Pragma("omp simd")

// Works as TD_SIMD does, but lets the iterations accumulate into variables in any order:
// TD_SIMD_FOLD(+ : sum).
#define TD_SIMD_FOLD(...) TD_PRAGMA(omp simd reduction(__VA_ARGS__))
#define TD_PRAGMA(text) _Pragma(#text)

// The least number of cheap elements that is worth handing to another thread.
enum { TD_GRAIN = 1 << 16 };

// Returns the grain for items that each cost as much as `cost` elements.
static inline uint64_t td_grain(uint64_t cost) {
  return td_max(TD_GRAIN / td_max(cost, 1), 1);
}

static inline uint64_t td_divide_up(uint64_t count, uint64_t unit) {
  return count / unit + (count % unit != 0);
}

// Starts to bring memory into the cache. GCC drops a call that does nothing else, so a function
// that only prefetches must be inlined too.
TD_INLINE void td_prefetch(const char *data, size_t size) {
  enum { CACHE_LINE = 64 };
  for (size_t i = 0; i < size; i += CACHE_LINE)
    __builtin_prefetch(data + i);
}

// Whether a string attribute has this value.
static inline bool td_kernel_attr_is(const td_kernel_context *context, const char *name,
                                     const char *value) {
  td_string text = td_kernel_value(context, name).string;
  return td_span_is((td_span){text.data, text.size}, value);
}

// The length of a table that is indexed by the dtypes that have arithmetic.
enum { TD_LOOP_DTYPES = TD_BOOL + 1 };

// `out` may be one of the operands, but must not overlap them otherwise.
typedef void td_unary_loop(void *out, const void *x, size_t count);
typedef void td_binary_loop(void *out, const void *x, const void *y, size_t count);

// TD_UNARY_LOOP and TD_BINARY_LOOP define a loop that computes `value` for each `x` and `y`. Where
// a signed result could overflow, `type` is the unsigned type, which wraps to the same bits as
// TensorFlow's result.
#define TD_UNARY_LOOP(name, type, result_type, value)                                              \
  TD_VECTORISED static void name(void *out, const void *xs, size_t count) {                        \
    TD_SIMD                                                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
      type x = ((const type *)xs)[i];                                                              \
      ((result_type *)out)[i] = (result_type)(value);                                              \
    }                                                                                              \
  }
#define TD_BINARY_LOOP(name, type, result_type, value)                                             \
  TD_VECTORISED static void name(void *out, const void *xs, const void *ys, size_t count) {        \
    TD_SIMD                                                                                        \
    for (size_t i = 0; i < count; i++) {                                                           \
      type x = ((const type *)xs)[i];                                                              \
      type y = ((const type *)ys)[i];                                                              \
      ((result_type *)out)[i] = (result_type)(value);                                              \
    }                                                                                              \
  }

// The entries of a table of loops, for functions whose names end in _f32, _f64, _i32 and _i64.
#define TD_FLOAT_LOOPS(name) [TD_FLOAT32] = name##_f32, [TD_FLOAT64] = name##_f64
#define TD_NUMBER_LOOPS(name) TD_FLOAT_LOOPS(name), [TD_INT32] = name##_i32, [TD_INT64] = name##_i64

#define TD_FLOAT_DTYPES (TD_DTYPE_BIT(TD_FLOAT32) | TD_DTYPE_BIT(TD_FLOAT64))
#define TD_NUMBER_DTYPES (TD_FLOAT_DTYPES | TD_DTYPE_BIT(TD_INT32) | TD_DTYPE_BIT(TD_INT64))

// Parts of the sets of types that TensorFlow's definitions allow.
#define TD_FLOAT_NAMES "half, bfloat16, float, double"
#define TD_COMPLEX_NAMES "complex64, complex128"
#define TD_SIGNED_NAMES "int8, int16, int32, int64"

#endif
