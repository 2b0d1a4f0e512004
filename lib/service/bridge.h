// The store, as kernels reach it. What they do counts as sends and fetches. They need no rights of
// their own, since only a peer that may write can run one.
#ifndef TD_SERVICE_BRIDGE_H
#define TD_SERVICE_BRIDGE_H

#include "graph/bridge.h"
#include "service/service.h"

typedef struct td_store_bridge {
  td_bridge base;
  const td_service *service;
} td_store_bridge;

td_bridge *td_store_bridge_init(td_store_bridge *bridge, const td_service *service);

#endif
