// What the machine gives this process.
#ifndef TD_BASE_MACHINE_H
#define TD_BASE_MACHINE_H

#include <stdint.h>

// The physical memory, or the tightest limit among the process's cgroups if that is less.
uint64_t td_machine_memory(void);

// The tightest memory limit, v1 or v2, on the cgroups that `membership` (a /proc/PID/cgroup) names
// under `root`, and on their ancestors. UINT64_MAX if there is none.
uint64_t td_cgroup_memory_limit(const char *membership, const char *root);

#endif
