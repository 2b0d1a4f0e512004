// A function under the name that peers call it by, with all that it calls in a library of its own.
// So one is replaced or removed with no effect on another. It is reference-counted, and any thread
// may use it.
#ifndef TD_SERVICE_FUNCTIONS_REGISTERED_H
#define TD_SERVICE_FUNCTIONS_REGISTERED_H

#include <stdatomic.h>

#include "base/arena.h"
#include "graph/library.h"

// What functions are run with. It all outlives them.
typedef struct td_runtime {
  const td_registry *registry;
  td_executor *executor;
  td_allocator *allocator;
} td_runtime;

enum { TD_MAX_SIGNATURE_TEXT = 4 << 10 };

typedef struct td_registered {
  atomic_uint references;
  td_runtime runtime;
  td_arena arena;
  td_library *library;
  const td_op_def *entry;          // The signature of the function that a call runs.
  td_signature signature;          // As a listing shows it, with the registered name.
  uint64_t size;                   // Of the serialized definitions.
  _Atomic(td_function *) instance; // See td_registered_instance.
} td_registered;

// Retains the library. The texts may be empty; see RegisterFunctionRequest.
TD_MUST_USE td_code td_registered_create(td_runtime runtime, const char *name, const char *entry,
                                         td_library *library, td_registered **out_registered,
                                         td_error *error);

td_registered *td_registered_retain(td_registered *registered);

// Accepts NULL.
void td_registered_release(td_registered *registered);

// Finds all that can be wrong with it before a call. If it needs ops or functions that are missing,
// this fails with TD_NOT_FOUND and lists them.
TD_MUST_USE td_code td_registered_check(td_registered *registered, td_error *error);

// A function without attributes is the same for every call, and so has its kernels made once. The
// result is borrowed.
TD_MUST_USE td_code td_registered_instance(td_registered *registered, td_function **out_function,
                                           td_error *error);

#endif
