// TensorFlow's ABI names no registry, so what a plug-in registers goes to the one that is loading
// it.
#ifndef TD_PLUGIN_REGISTRATION_H
#define TD_PLUGIN_REGISTRATION_H

#include "tensord/kernel.h"

// Starts zeroed, but for the registry.
typedef struct td_loading {
  td_registry *registry;
  size_t count; // Of ops and kernels.
  td_code code; // The first failure, which the plug-in may have ignored.
  td_error cause;
} td_loading;

// For this thread, until it is called with NULL.
void td_abi_set_loading(td_loading *loading);

#endif
