#include "device/devices.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"
#include "device/cpu.h"

td_code td_devices_init(td_devices *devices, const td_store_options *options, td_error *error) {
  td_task task = {options->job ? options->job : "worker", options->task};
  devices->count = 0;
  TD_TRY(td_check_job_name(task.job, error));
  if (options->cpu_devices > TD_MAX_CPU_DEVICES)
    return td_fail(error, TD_INVALID_ARGUMENT, "%u CPU devices is above the limit of %d",
                   options->cpu_devices, TD_MAX_CPU_DEVICES);
  for (unsigned i = 0; i < td_max(options->cpu_devices, 1); i++, devices->count++)
    TD_TRY(td_cpu_create(options->pool, task, i, &devices->items[devices->count], error));
  return TD_OK;
}

void td_devices_fini(td_devices *devices) {
  while (devices->count > 0) {
    td_device *device = devices->items[--devices->count];
    device->ops->destroy(device);
  }
}

static td_code fail_unknown(const td_devices *devices, const char *name, td_error *error) {
  char list[TD_MAX_DEVICES * sizeof ", DISK:99"] = "";
  for (size_t i = 0; i < devices->count; i++)
    snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i ? ", " : "",
             devices->items[i]->short_name);
  const td_device *first = devices->items[0];
  int task_length = (int)(strrchr(first->name, '/') - first->name);
  return td_fail(error, TD_INVALID_ARGUMENT, "unknown device %s; %.*s has %s", td_quote(name).text,
                 task_length, first->name, list);
}

td_code td_devices_find(const td_devices *devices, const char *name, td_device **out_device,
                        td_error *error) {
  td_device_spec spec;
  if (td_device_spec_parse(name ? name : "", &spec)) {
    for (size_t i = 0; i < devices->count; i++) {
      *out_device = devices->items[i];
      if (td_device_spec_matches(&spec, &devices->items[i]->spec)) return TD_OK;
    }
  }
  return fail_unknown(devices, name ? name : "", error);
}
