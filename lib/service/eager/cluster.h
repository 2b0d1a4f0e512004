// The tasks of a client's cluster, and their addresses.
#ifndef TD_SERVICE_EAGER_CLUSTER_H
#define TD_SERVICE_EAGER_CLUSTER_H

#include "base/arena.h"
#include "base/ip.h"
#include "base/limits.h"
#include "base/span.h"
#include "device/name.h"
#include "tensorflow/worker_service.pb-c.h"

enum { TD_MAX_TASKS = 1 << 16, TD_MAX_TASK_ADDRESS_SIZE = 300 };

typedef struct td_task_name {
  char job[TD_MAX_JOB_SIZE + 1];
  int64_t index;
} td_task_name;

// Whether the device may be one of the task's. A part that its name leaves open does not count.
bool td_task_may_have(const td_task_name *task, const td_device_spec *device);

// What a client says of its cluster.
typedef struct td_cluster_report {
  const Tensorflow__ClusterDef *def; // May be NULL.
  Tensorflow__DeviceAttributes *const *devices;
  size_t device_count;
  td_ip origin; // Of the client.
} td_cluster_report;

// To start an empty one, set the arena's allocator and leave the rest zero.
typedef struct td_cluster {
  td_arena arena;
  td_ip origin; // Of the peer that gave it, which decides whom the daemon may call for it.
  struct td_cluster_task *tasks; // In the order of their names.
  size_t count;
} td_cluster;

// Fills an empty cluster. Call td_cluster_fini even if this fails.
TD_MUST_USE td_code td_cluster_read(td_cluster *cluster, const td_cluster_report *report,
                                    td_error *error);
void td_cluster_fini(td_cluster *cluster);

// The address of the device's task, or NULL if that is not in the cluster.
const char *td_cluster_find(const td_cluster *cluster, const td_device_spec *device);

// Whether the device's task was in the earlier cluster, and has since left or been restarted.
bool td_cluster_has_lost(const td_cluster *cluster, const td_cluster *earlier,
                         const td_device_spec *device);

// For a name that is a part of a longer text. The result points into `buffer`.
bool td_device_span_parse(td_span name, char buffer[TD_MAX_NAME_SIZE + 1],
                          td_device_spec *out_spec);

#endif
