// Stored tensors from any device, brought into host memory.
#ifndef TD_SERVICE_FUNCTIONS_ARGUMENTS_H
#define TD_SERVICE_FUNCTIONS_ARGUMENTS_H

#include "service/call.h"

typedef struct td_arguments {
  td_bytes bundles; // An array of the versions that they came from.
  td_bytes array;
  td_tensor *const *tensors; // That array, as it is now.
  size_t count;
} td_arguments;

void td_arguments_init(td_arguments *arguments, td_allocator *allocator);
void td_arguments_fini(td_arguments *arguments);

// All that is taken from one name is of one version. A CPU's tensors are not copied. It blocks.
TD_MUST_USE td_code td_arguments_add(td_arguments *arguments, td_call *call,
                                     const Tensord__V1__StoredTensors *stored);

#endif
