// The variables of one context, by container and name. The table keeps a named variable alive; an
// anonymous one lasts only as long as the resource tensors that refer to it, and is found here
// meanwhile. Any thread may call any of this.
#ifndef TD_GRAPH_VARIABLES_H
#define TD_GRAPH_VARIABLES_H

#include <bsd/sys/tree.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/span.h"
#include "tensor/tensor.h"

typedef struct td_variables td_variables;

typedef struct td_variable_name {
  td_span container;
  td_span name;
} td_variable_name;

typedef struct td_variable {
  td_referent referent;
  td_variable_name id;
  td_dtype dtype;
  // Readers share the lock. Whoever has it alone may replace the value, or change it if
  // td_tensor_is_exclusive says so.
  pthread_rwlock_t lock;
  td_tensor *value; // NULL until it is first assigned.

  // The rest is the table's.
  atomic_uint references;
  td_variables *table;
  bool is_listed;
  bool is_kept; // One of the references is the table's.
  RB_ENTRY(td_variable) link;
  struct td_variable *next_dropped;
} td_variable;

// The allocator must outlive the variables.
TD_MUST_USE td_code td_variables_create(td_allocator *allocator, td_variables **out_variables,
                                        td_error *error);

// Drops the named variables. Runs may still be going on: from now on, one that they make is not
// kept.
void td_variables_clear(td_variables *variables);

// Accepts NULL. Resource tensors may outlive it.
void td_variables_destroy(td_variables *variables);

// These give a reference to the caller.

// Its name is made from `hint`, and has not been used in this table before.
TD_MUST_USE td_code td_variables_add_anonymous(td_variables *variables, td_span hint,
                                               td_dtype dtype, td_variable **out_variable,
                                               td_error *error);

// One that is there already may have another dtype.
TD_MUST_USE td_code td_variables_find_or_add(td_variables *variables, td_variable_name id,
                                             td_dtype dtype, td_variable **out_variable,
                                             td_error *error);

// Returns NULL if there is none.
td_variable *td_variables_find(td_variables *variables, td_variable_name id);

td_variable *td_variable_retain(td_variable *variable);

// Accepts NULL.
void td_variable_release(td_variable *variable);

// Makes it so that it is no longer found by name.
void td_variable_forget(td_variable *variable);

#endif
