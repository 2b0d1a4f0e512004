// The functions that a client has registered in its context, and the ops and functions that have
// lately been made ready to run. Any thread may use them. All but the lookups are slow work.
#ifndef TD_SERVICE_EAGER_DEFINITIONS_H
#define TD_SERVICE_EAGER_DEFINITIONS_H

#include <pthread.h>
#include <sys/queue.h>

#include "graph/library.h"
#include "graph/name_set.h"
#include "service/eager/cluster.h"

enum { TD_MAX_INSTANCES = 1024 }; // Beyond this, the one that was used longest ago is dropped.

typedef struct td_definitions {
  td_allocator *allocator;
  pthread_mutex_t lock;
  td_name_set by_name;
  TAILQ_HEAD(td_instances, td_instance) instances; // The most recently used comes first.
  size_t instance_count;
} td_definitions;

void td_definitions_init(td_definitions *definitions, td_allocator *allocator);

// Removes everything. They may be used again.
void td_definitions_clear(td_definitions *definitions);

// Takes a serialized FunctionDef, which replaces any of its name, and a FunctionDefLibrary. Only a
// component function keeps the functions of that to itself. Nothing is checked until it is called.
TD_MUST_USE td_code td_definitions_add(td_definitions *definitions, td_span function,
                                       td_span library, bool is_component, td_error *error);

// The calls that have begun go on. Does nothing if there is no such function.
void td_definitions_remove(td_definitions *definitions, const char *name);

// Whether there is such a function, and it has no outputs.
bool td_definitions_gives_nothing(td_definitions *definitions, const char *name);

// Returns NULL unless it is ready to run. The caller releases the result.
td_function *td_definitions_find(td_definitions *definitions, const char *name, td_attrs attrs);

// Makes an op or a function ready to run, and keeps it so. Unless `task` is NULL, it fails with
// TD_UNIMPLEMENTED if a node is placed on another. The caller releases the result.
TD_MUST_USE td_code td_definitions_instantiate(td_definitions *definitions, td_executor *executor,
                                               const char *name, td_attrs attrs,
                                               const td_task_name *task, td_function **out_function,
                                               td_error *error);

// How to end the message of a call that would have to be split over several tasks.
#define TD_CANNOT_SPLIT                                                                            \
  "tensord does not split a function over several tasks; call it outside tf.device, so that "      \
  "TensorFlow does"

#endif
