// Philox-4x32-10 (Salmon and others, 2011), and the distributions that TensorFlow makes of it, so
// that a seed gives TensorFlow's values. Each element depends only on its place in the output.
#ifndef TD_KERNELS_PHILOX_H
#define TD_KERNELS_PHILOX_H

#include "kernels/shape.h"

// The counter's steps that one element may use up.
enum { TD_PHILOX_RESERVE = 256 };

// Laid out as the state of a tf.random.Generator.
typedef struct td_philox {
  uint64_t counter[2]; // The low half first.
  uint64_t key;
} td_philox;

td_philox td_philox_skip(td_philox generator, uint64_t steps);

// The generator of a stateless op's seed.
td_philox td_philox_scramble(uint64_t seed0, uint64_t seed1);

typedef enum td_distribution {
  TD_UNIFORM, // In [0, 1).
  TD_NORMAL,
  TD_TRUNCATED_NORMAL, // Within two standard deviations.
  TD_INTEGERS,
} td_distribution;

typedef struct td_sampling {
  td_philox generator;
  td_distribution distribution;
  uint64_t least; // For integers, which are in [least, least + range), modulo 2^64.
  uint64_t range; // 0 for all that the dtype has.
} td_sampling;

// Fills the data of the first output: floats of 16 bits or more, or integers of 32 or 64.
TD_MUST_USE td_code td_philox_fill(td_kernel_context *context, const td_sampling *sampling,
                                   void *out, uint64_t count);

#endif
