// What a long piece of work draws on, and how it learns that nobody wants it any more.
#ifndef TD_FORMAT_EFFORT_H
#define TD_FORMAT_EFFORT_H

#include <stdbool.h>

#include "base/error.h"
#include "tensord/memory.h"

// What is moved between two looks. It stays in the cache between a copy and its checksum.
enum { TD_EFFORT_STEP = 384 << 10 };

// Zeroed, it uses the heap and is never cancelled.
typedef struct td_effort {
  td_allocator *allocator;
  bool (*is_cancelled)(void *subject);
  void *subject;
} td_effort;

TD_MUST_USE static inline td_code td_effort_check(const td_effort *effort, td_error *error) {
  bool is_cancelled = effort->is_cancelled && effort->is_cancelled(effort->subject);
  return is_cancelled ? td_fail(error, TD_CANCELLED, "the call was cancelled") : TD_OK;
}

#endif
