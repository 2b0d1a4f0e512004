#include "device/cpu.h"

#include "base/allocator.h"
#include "base/pool.h"

static td_capacity capacity(td_device *device) {
  td_pool *pool = device->context->options.pool;
  return (td_capacity){.used = td_pool_used(pool), .limit = td_pool_limit(pool)};
}

static void destroy(td_device *device) {
  td_deallocate(NULL, device, sizeof *device);
}

td_code td_cpu_create(td_device_context *context, unsigned index, td_device **out_device,
                      td_error *error) {
  static const td_device_ops ops = {.capacity = capacity, .destroy = destroy};
  *out_device = td_allocate(NULL, sizeof(td_device), error);
  if (!*out_device) return TD_RESOURCE_EXHAUSTED;
  td_device_init(*out_device, &ops, context, "CPU", index);
  return TD_OK;
}
