// Device names, read as TensorFlow's Python client reads them.
#ifndef TD_DEVICE_NAME_H
#define TD_DEVICE_NAME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/span.h"
#include "tensord/status.h"

enum { TD_ANY_NUMBER = -1, TD_MAX_JOB_SIZE = 128 };

// A name that may leave parts open. An open word is empty, and an open number is TD_ANY_NUMBER.
typedef struct td_device_spec {
  td_span job;
  int64_t replica;
  int64_t task;
  td_span type;
  int64_t index;
} td_device_spec;

// The result points into `name`. Returns false if `name` is no device name.
bool td_device_spec_parse(const char *name, td_device_spec *out_spec);

// Returns whether `full` is one of the devices that `spec` could mean.
bool td_device_spec_matches(const td_device_spec *spec, const td_device_spec *full);

// "CPU:0" from a full name.
const char *td_short_device_name(const char *name);

// Fails with TD_INVALID_ARGUMENT unless TensorFlow could parse a device name with this job.
TD_MUST_USE td_code td_check_job_name(const char *job, td_error *error);

#endif
