// Ops and kernels from shared objects.
//
// A plug-in is linked to nothing of ours, and finds what it calls in the program that loads it. It
// may use tensord/kernel.h, from td_plugin_init; or TensorFlow's C ABI, which tensord/tf_abi.h
// declares, from TF_InitKernel or a constructor.
#ifndef TENSORD_PLUGIN_H
#define TENSORD_PLUGIN_H

#include "tensord/kernel.h"

#ifdef __cplusplus
extern "C" {
#endif

// A plug-in may define this.
typedef td_code td_plugin_init_function(td_registry *registry, td_error *error);
TD_API extern td_plugin_init_function td_plugin_init;

// Only the static library has this, since it brings TensorFlow's names into the program, where they
// would clash with TensorFlow's own. Link with -rdynamic.
//
// Any thread may call it. The plug-in is never unloaded. Fails with TD_INVALID_ARGUMENT, and names
// the function if the plug-in needs one that we lack; the registry may then have some of its ops.
TD_MUST_USE td_code td_registry_load_plugin(td_registry *registry, const char *path,
                                            td_error *error);

#ifdef __cplusplus
}
#endif

#endif
