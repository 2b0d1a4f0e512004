// The tasks of a client's cluster, and their addresses.
#ifndef TD_SERVICE_EAGER_CLUSTER_H
#define TD_SERVICE_EAGER_CLUSTER_H

#include "base/arena.h"
#include "base/ip.h"
#include "device/name.h"
#include "tensorflow/worker_service.pb-c.h"

enum { TD_MAX_TASKS = 1 << 16, TD_MAX_TASK_ADDRESS_SIZE = 300 };

typedef struct td_task_name {
  char job[TD_MAX_JOB_SIZE + 1];
  int64_t index;
} td_task_name;

// Whether the device may be one of the task's. A part that its name leaves open does not count.
bool td_task_may_have(const td_task_name *task, const td_device_spec *device);

// To start an empty one, set the arena's allocator and the origin, and leave the rest zero.
typedef struct td_cluster {
  td_arena arena;
  td_ip origin; // Of the peer that gave it, which decides whom the daemon may call for it.
  struct td_cluster_task *tasks; // In the order of their names.
  size_t count;
} td_cluster;

// Fills an empty cluster. `def` may be NULL. Call td_cluster_fini even if this fails.
TD_MUST_USE td_code td_cluster_read(td_cluster *cluster, const Tensorflow__ClusterDef *def,
                                    td_error *error);
void td_cluster_fini(td_cluster *cluster);

// The address of the device's task, or NULL if that is not in the cluster.
const char *td_cluster_find(const td_cluster *cluster, const td_device_spec *device);

#endif
