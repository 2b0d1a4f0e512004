// The part of the registry that only the library needs.
#ifndef TD_GRAPH_REGISTRY_H
#define TD_GRAPH_REGISTRY_H

#include "graph/def.h"
#include "tensord/kernel.h"

// td_registry_create, without the built-in ops.
TD_MUST_USE td_code td_registry_create_empty(td_registry **out_registry, td_error *error);

// Where a kernel may meet a resource tensor.
typedef enum td_resource_use {
  TD_RESOURCES_NEVER,    // As for all that td_registry_add_kernel adds.
  TD_RESOURCES_DECLARED, // Where its op says `resource`.
  TD_RESOURCES_ANYWHERE, // Also where an attribute gives the dtype.
} td_resource_use;

// What only a built-in kernel can be given.
typedef struct td_kernel_traits {
  td_resource_use resources;
  bool takes_deferred;
} td_kernel_traits;

TD_MUST_USE td_code td_registry_add_kernel_using(td_registry *registry, const td_kernel_def *def,
                                                 td_kernel_traits traits, td_error *error);

// Of a kernel that td_registry_find_kernel has given.
td_kernel_traits td_registry_traits(const td_kernel_def *def);

// Returns NULL if there is no such op.
const td_op_def *td_registry_find_op(const td_registry *registry, const char *name);

// Gives each op in the order of their names, and NULL past the last.
const td_op_def *td_registry_op(const td_registry *registry, size_t index);

// The texts that the op at that index was added with, none of them NULL.
const td_signature *td_registry_signature(const td_registry *registry, size_t index);

// For a node on a CPU, with its resolved attributes. Fails with TD_NOT_FOUND.
TD_MUST_USE td_code td_registry_find_kernel(const td_registry *registry, const char *op,
                                            td_attrs attrs, const td_kernel_def **out_def,
                                            td_error *error);

// Whether the op is known, and its kernels have no `create`. A node of it is then quick to make,
// and keeps nothing from one run to the next.
bool td_registry_is_plain(const td_registry *registry, const char *op);

// Memory that lasts as long as the registry. NULL means TD_RESOURCE_EXHAUSTED.
void *td_registry_keep(td_registry *registry, const void *data, size_t size, td_error *error);

#endif
