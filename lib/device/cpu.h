// CPU:n keeps tensors where the decoder put them: in the pool, which all CPU devices share.
#ifndef TD_DEVICE_CPU_H
#define TD_DEVICE_CPU_H

#include "device/device.h"

TD_MUST_USE td_code td_cpu_create(td_device_context *context, unsigned index,
                                  td_device **out_device, td_error *error);

#endif
