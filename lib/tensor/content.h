// The two dtypes whose bytes can be wrong: a bool is 0 or 1, and a string tensor's lengths add up.
// The check takes the data in pieces, so that a tensor need not be in memory all at once.
#ifndef TD_TENSOR_CONTENT_H
#define TD_TENSOR_CONTENT_H

#include "tensor/lengths.h"

typedef struct td_content_check {
  td_dtype dtype;
  td_lengths lengths;
} td_content_check;

static inline bool td_content_needs_check(td_dtype dtype) {
  return dtype == TD_BOOL || dtype == TD_STRING;
}

// The three steps of a check all fail with TD_INVALID_ARGUMENT. td_content_check_begin also does
// td_view_check.
TD_MUST_USE td_code td_content_check_begin(td_content_check *check, const td_view *view,
                                           td_error *error);
TD_MUST_USE td_code td_content_check_feed(td_content_check *check, const void *data, size_t size,
                                          td_error *error);
TD_MUST_USE td_code td_content_check_end(const td_content_check *check, td_error *error);

// Runs a whole check on the view's own data.
TD_MUST_USE td_code td_content_check_all(const td_view *view, td_error *error);

// numpy and PyTorch take any byte but 0 for true. This makes each of those a 1.
void td_bools_normalize(void *data, size_t size);

// Walks the elements of a string tensor that has passed the check.
typedef struct td_string_cursor {
  const uint8_t *length;
  const uint8_t *text;
} td_string_cursor;

td_string_cursor td_string_cursor_at(const void *data, uint64_t count);
td_string td_string_cursor_next(td_string_cursor *cursor);

#endif
