// Running TensorFlow functions, and single ops, on tensors in host memory.
#ifndef TENSORD_FUNCTION_H
#define TENSORD_FUNCTION_H

#include "tensord/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

// The arguments and results of one call, after TensorFlow's FunctionCallFrame, and with its errors.
// For one thread at a time.
typedef struct td_call_frame td_call_frame;

// The types are copied. The caller destroys the result.
TD_API TD_MUST_USE td_code td_call_frame_create(td_allocator *allocator, const td_dtype *arg_types,
                                                size_t arg_count, const td_dtype *retval_types,
                                                size_t retval_count, td_call_frame **out_frame,
                                                td_error *error);

// Accepts NULL.
TD_API void td_call_frame_destroy(td_call_frame *frame);

TD_API size_t td_call_frame_arg_count(const td_call_frame *frame);
TD_API size_t td_call_frame_retval_count(const td_call_frame *frame);

// The caller's side. The frame retains the arguments. A wrong count or type is TD_INVALID_ARGUMENT.
TD_API TD_MUST_USE td_code td_call_frame_set_args(td_call_frame *frame, td_tensor *const *args,
                                                  size_t count, td_error *error);

// Both fill an array with room for every result, which the caller releases; the second empties the
// frame. A result that was never set is TD_INTERNAL, or NULL if dead tensors are allowed.
TD_API TD_MUST_USE td_code td_call_frame_get_retvals(const td_call_frame *frame,
                                                     td_tensor **out_retvals, td_error *error);
TD_API TD_MUST_USE td_code td_call_frame_consume_retvals(td_call_frame *frame,
                                                         bool allow_dead_tensors,
                                                         td_tensor **out_retvals, td_error *error);

// The callee's side. The argument is borrowed, and the result retained. A wrong index or type is
// TD_INVALID_ARGUMENT, and a result that is set twice TD_INTERNAL.
TD_API TD_MUST_USE td_code td_call_frame_get_arg(const td_call_frame *frame, size_t index,
                                                 td_tensor **out_arg, td_error *error);
TD_API TD_MUST_USE td_code td_call_frame_set_retval(td_call_frame *frame, size_t index,
                                                    td_tensor *retval, td_error *error);

// Functions by name. It is reference-counted, and any thread may use it.
typedef struct td_library td_library;

// It starts empty. The caller releases the result.
TD_API TD_MUST_USE td_code td_library_create(td_allocator *allocator, td_library **out_library,
                                             td_error *error);

// Accepts NULL.
TD_API void td_library_release(td_library *library);

// Adds a copy of a serialized FunctionDef, or of each in a FunctionDefLibrary, all or nothing. Its
// body is not checked until it is needed. To add the same again does nothing. Malformed bytes, or
// another function of the same name, are TD_INVALID_ARGUMENT.
TD_API TD_MUST_USE td_code td_library_add(td_library *library, const void *function_def,
                                          size_t size, td_error *error);
TD_API TD_MUST_USE td_code td_library_add_all(td_library *library, const void *function_def_library,
                                              size_t size, td_error *error);

// The threads that run kernels. They start when they are first needed. Any thread may use it.
typedef struct td_executor td_executor;

// Set `struct_size` to sizeof the struct. A zero field means its default.
typedef struct td_executor_options {
  size_t struct_size;
  const td_registry *registry; // Required.
  td_allocator *allocator;     // For all that a run makes; a td_pool's gives it a budget.
  unsigned threads;            // One for each core.
  unsigned max_call_depth;     // 100.
} td_executor_options;

// Fails with TD_INVALID_ARGUMENT if there is no registry. The caller destroys the result.
TD_API TD_MUST_USE td_code td_executor_create(const td_executor_options *options,
                                              td_executor **out_executor, td_error *error);

// Waits for the runs that have begun. Release every function first. Accepts NULL.
TD_API void td_executor_destroy(td_executor *executor);

// A function or an op, with its attributes settled and its kernels made. It is reference-counted,
// and may be run by any number of threads at once.
typedef struct td_function td_function;

// Set `struct_size` to sizeof the struct.
typedef struct td_function_options {
  size_t struct_size;
  td_library *library; // May be NULL. It is retained.
  const char *name;    // Of a function in the library, or else of an op.
  td_attrs attrs;      // They are copied.
  // Optional: the arguments' dtypes, from which the attributes that they decide are worked out.
  const td_dtype *arg_types;
  size_t arg_count;
} td_function_options;

// Fails with TD_NOT_FOUND for an op, a function or a kernel that is missing, and otherwise with
// TD_INVALID_ARGUMENT. The message names the node. The caller releases the result.
TD_API TD_MUST_USE td_code td_function_create(td_executor *executor,
                                              const td_function_options *options,
                                              td_function **out_function, td_error *error);

// Accepts NULL.
TD_API void td_function_release(td_function *function);

// Creates a frame with the function's types. The caller destroys it.
TD_API TD_MUST_USE td_code td_function_create_frame(const td_function *function,
                                                    td_call_frame **out_frame, td_error *error);

// The name of the output that a result is, or is part of. It lasts as long as the function,
// and is NULL past the last result.
TD_API const char *td_function_retval_name(const td_function *function, size_t index);

// Runs on the executor's threads, and waits. Only the nodes that the results need are run, and
// those that are stateful. A failure has its kernel's code, and names its node. A kernel must not
// call this.
TD_API TD_MUST_USE td_code td_function_run(td_function *function, td_call_frame *frame,
                                           td_error *error);

// A run that nobody waits for. Any thread may use it.
typedef struct td_run td_run;

// It is called on one of the executor's threads, and must not wait for another run.
typedef void td_run_callback(void *context, td_code code, const td_error *cause);

// Either fails at once, or calls `done` exactly once, perhaps before it returns. The frame is the
// run's until then. The caller releases the result, at any time; `out_run` may be NULL.
TD_API TD_MUST_USE td_code td_function_start(td_function *function, td_call_frame *frame,
                                             td_run_callback *done, void *context, td_run **out_run,
                                             td_error *error);

// Has it end soon with TD_CANCELLED, unless it has ended. It does not wait.
TD_API void td_run_cancel(td_run *run);

// Accepts NULL.
TD_API void td_run_release(td_run *run);

#ifdef __cplusplus
}
#endif

#endif
