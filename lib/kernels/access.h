// Reading and changing variables under their locks. The handles are the kernel's first inputs. A
// variable that has no value is TD_FAILED_PRECONDITION, and one of another dtype
// TD_INVALID_ARGUMENT.
#ifndef TD_KERNELS_ACCESS_H
#define TD_KERNELS_ACCESS_H

#include "kernels/handle.h"

// The value does not change while this runs; nor afterwards, if this retains it.
typedef td_code td_variable_reader(td_kernel_context *context, size_t input, td_tensor *value);

// TD_NO_DTYPE accepts any.
TD_MUST_USE td_code td_kernel_read_variable(td_kernel_context *context, size_t input,
                                            td_dtype dtype, td_variable_reader *read);

TD_MUST_USE td_code td_kernel_check_variable_dtype(td_kernel_context *context,
                                                   const td_variable *variable, td_dtype dtype);

enum { TD_MAX_UPDATED = 4 };

// One atomic change to some variables, of which some may be the same.
typedef struct td_update {
  td_kernel_context *context;
  size_t count;
  td_variable *variables[TD_MAX_UPDATED];
  td_view old[TD_MAX_UPDATED];
  void *out[TD_MAX_UPDATED];        // Where the new values go, once it has been opened.
  td_tensor *fresh[TD_MAX_UPDATED]; // What replaces a value, if the change succeeds. Owned.
} td_update;

// It checks what it must, opens the update, and from then on cannot fail.
typedef td_code td_updater(td_update *update, const void *argument);

TD_MUST_USE td_code td_kernel_update(td_kernel_context *context, size_t count, td_dtype dtype,
                                     td_updater *change, const void *argument);

// For a change that makes each element of `out` from the same ones of `old` and of the input
// `source`, which has the variables' dtype and shape, and may be deferred. A value that someone
// else holds goes to new memory, or to the source's if nobody else has that.
TD_MUST_USE td_code td_update_open_whole(td_update *update, size_t source);

// Under the lock: whether nobody holds the value but the variable and `source`, which may be NULL.
bool td_variable_can_overwrite(const td_variable *variable, const td_tensor *source);

// For a change to some elements: `out` starts with the old values.
TD_MUST_USE td_code td_update_open_part(td_update *update);

// Checks that every index picks a row of the first variable, and gives the elements in a row.
TD_MUST_USE td_code td_update_check_rows(const td_update *update, const td_view *indices,
                                         uint64_t *out_row_length);

// The next two use the idle threads, and are not cancelled. On x86, a result that would be
// subnormal is zero, as in TensorFlow.

// Calls `visit` on ranges that cover `count` elements.
void td_update_visit_elements(td_kernel_context *context, uint64_t count, td_range_function *visit,
                              void *argument);

// Calls `visit` for each index. Those of one row come in their order.
typedef void td_row_function(const void *argument, uint64_t position, uint64_t row);
void td_update_visit_rows(const td_update *update, const td_view *indices, uint64_t row_length,
                          td_row_function *visit, const void *argument);

#endif
