#include "device/cpu.h"

#include "base/allocator.h"
#include "base/pool.h"

struct cpu {
  td_device device;
  td_pool *pool;
};

static td_code place(td_device *device, const td_bundle_parts *parts, td_bundle **out_bundle,
                     td_error *error) {
  return td_bundle_create(td_pool_allocator(((struct cpu *)device)->pool), parts, out_bundle,
                          error);
}

static td_capacity capacity(td_device *device) {
  td_pool *pool = ((struct cpu *)device)->pool;
  return (td_capacity){.used = td_pool_used(pool), .limit = td_pool_limit(pool)};
}

static void destroy(td_device *device) {
  td_deallocate(NULL, device, sizeof(struct cpu));
}

td_code td_cpu_create(td_pool *pool, td_task task, unsigned index, td_device **out_device,
                      td_error *error) {
  static const td_device_ops ops = {.place = place, .capacity = capacity, .destroy = destroy};
  struct cpu *created = td_allocate(NULL, sizeof *created, error);
  if (!created) return TD_RESOURCE_EXHAUSTED;
  td_device_init(&created->device, &ops, task, "CPU", index);
  created->pool = pool;
  *out_device = &created->device;
  return TD_OK;
}
