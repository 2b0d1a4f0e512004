// The td_bridge through which one run's kernels reach the daemon's store, with the rights of the
// peer that began the run. A kernel's publications and fetches count as that peer's sends and
// fetches.
#ifndef TD_RUNTIME_SERVICE_BRIDGE_H
#define TD_RUNTIME_SERVICE_BRIDGE_H

#include "runtime/executor/bridge.h"
#include "runtime/executor/environment.h"
#include "service/call.h"

// A run may outlast its call, and its peer.
typedef struct td_store_bridge {
  td_bridge base;
  const td_service *service;
  const td_principal *principal;
  td_phrase peer;
} td_store_bridge;

// Returns the environment for a run that the call begins, which points to the bridge.
td_environment td_store_bridge_init(td_store_bridge *bridge, const td_call *call);
void td_store_bridge_fini(td_store_bridge *bridge);

#endif
