// The simplest of RE2's regular expressions, which is all that TensorFlow's own code asks for:
// characters and dots, each perhaps with ?, * or + after it, and perhaps between ^ and $.
#ifndef TD_KERNELS_PATTERN_H
#define TD_KERNELS_PATTERN_H

#include "base/span.h"
#include "tensord/status.h"

enum { TD_MAX_PATTERN_ATOMS = 63 };

// Each set has a bit for each atom.
typedef struct td_pattern {
  size_t count;
  uint32_t characters[TD_MAX_PATTERN_ATOMS];
  uint64_t dots;
  uint64_t optional;
  uint64_t repeated;
} td_pattern;

// Fails with TD_UNIMPLEMENTED for any other syntax.
TD_MUST_USE td_code td_pattern_parse(td_span text, td_pattern *out_pattern, td_error *error);

// Whether it matches all of the text. That takes linear time.
bool td_pattern_matches(const td_pattern *pattern, td_span text);

#endif
