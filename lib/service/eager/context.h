// A context is what one TensorFlow client keeps in the daemon: its own name for this task, its
// cluster, and its handles, functions and variables. No other can see them. Any thread may use it.
#ifndef TD_SERVICE_EAGER_CONTEXT_H
#define TD_SERVICE_EAGER_CONTEXT_H

#include <sys/queue.h>

#include "device/device.h"
#include "service/eager/cluster.h"
#include "service/eager/definitions.h"
#include "service/eager/handles.h"
#include "service/eager/parcels.h"
#include "service/eager/streams.h"

// What all contexts share.
typedef struct td_commons {
  td_allocator *allocator;
  td_context_usage usage;
  td_parcels parcels;
} td_commons;

// What a client says of a new context.
typedef struct td_context_terms {
  uint64_t id;
  uint64_t view;
  uint64_t keep_alive; // In microseconds; 0 for ever.
  td_task_name task;
} td_context_terms;

typedef struct td_context {
  atomic_uint references;
  td_commons *commons;
  bool has_joined_late;   // As a task does that has been restarted.
  td_context_terms terms; // Its view is the table's, under its lock. So are the next two.
  RB_ENTRY(td_context) link;
  uint64_t last_used;

  td_handles handles;
  td_definitions definitions;
  td_streams streams;
  struct td_variables *variables;

  // The rest is under the lock of the parcels.
  td_cluster cluster;
  bool is_closed;
  LIST_HEAD(, td_eager_step) steps; // Those that are running.
} td_context;

TD_MUST_USE td_code td_context_create(td_commons *commons, const td_context_terms *terms,
                                      td_context **out_context, td_error *error);

// Ends its steps and frees what it holds, which may be slow.
void td_context_close(td_context *context);

td_context *td_context_retain(td_context *context);

// It must have been closed before the last. Accepts NULL.
void td_context_release(td_context *context);

// Replaces the cluster, and drops what was sent to the tasks that it has lost.
TD_MUST_USE td_code td_context_set_cluster(td_context *context, const td_cluster_report *report,
                                           td_error *error);

// TensorFlow's ops run only on the CPUs, which come first among the store's devices.
size_t td_context_device_count(td_store *store);

typedef struct td_full_name {
  char text[sizeof(td_device){0}.name];
} td_full_name;

td_full_name td_task_device_name(const td_task_name *task, size_t cpu);

// Resolves a name as the context's client would, to the number of a CPU.
TD_MUST_USE td_code td_context_find_device(const td_context *context, td_store *store,
                                           const char *name, size_t *out_cpu, td_error *error);

// The failure that tells a client that its state is lost.
TD_MUST_USE td_code td_context_fail_unknown(uint64_t id, td_error *error);

#endif
