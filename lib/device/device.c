#include "device/device.h"

#include <stdio.h>

#include "base/numbers.h"

void td_device_init(td_device *device, const td_device_ops *ops, td_device_context *context,
                    const char *type, unsigned index) {
  *device = (td_device){.ops = ops, .context = context, .unit = 1};
  size_t length = (size_t)snprintf(device->name, sizeof device->name,
                                   "/job:%s/replica:0/task:%u/device:", context->options.job,
                                   context->options.task);
  snprintf(device->name + length, sizeof device->name - length, "%s:%u", type, index);
  device->short_name = device->name + length;
  td_device_spec_parse(device->name, &device->spec);
}

td_capacity td_device_own_capacity(td_device *device) {
  uint64_t used = device->used;
  uint64_t spare = td_min(device->spare, used);
  return (td_capacity){used - spare, device->limit, device->held, spare};
}

static uint64_t lack_after_freeing(void *subject) {
  const td_shortage *shortage = subject;
  td_device *device = shortage->device;
  td_task_queue_drain(&device->context->cleanup);
  if (device->ops->reclaim) device->ops->reclaim(device, true);
  return shortage->lack(shortage->subject);
}

bool td_device_make_room(const td_shortage *shortage) {
  td_shortage rest = {shortage->device, lack_after_freeing, (void *)shortage,
                      shortage->is_of_descriptors};
  const td_device_context *context = shortage->device->context;
  return shortage->lack(shortage->subject) == 0 || rest.lack(rest.subject) == 0 ||
         context->relieve(context->relieve_context, &rest);
}

void td_device_notice(const td_device_context *context, const td_error *notice) {
  const td_store_options *options = &context->options;
  if (options->on_notice) options->on_notice(options->notice_context, notice->message);
}

const char *td_device_name(const td_device *device) {
  return device->name;
}

const td_device *td_bundle_device(const td_bundle *bundle) {
  return bundle->device;
}
