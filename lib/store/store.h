// The part of the store that only the daemon needs.
#ifndef TD_STORE_STORE_H
#define TD_STORE_STORE_H

#include "device/device.h"

typedef struct td_device_usage {
  uint64_t bundle_count;
  uint64_t bundle_bytes;
  td_capacity capacity;
} td_device_usage;

td_device_usage td_store_usage(td_store *store, td_device *device);

#endif
