// What all of the daemon's threads share.
#ifndef TD_DAEMON_DAEMON_H
#define TD_DAEMON_DAEMON_H

#include "base/confined.h"
#include "daemon/gate.h"
#include "service/bridge.h"
#include "service/eager/contexts.h"
#include "service/pull/inbox.h"
#include "service/service.h"
#include "tensord/function.h"

enum { TD_MAX_ENDPOINTS = 2 * TD_MAX_FLAG_REPEATS };

typedef struct td_daemon {
  td_config config; // As it was at the start.
  td_logger logger;
  td_gate gate;
  td_metrics metrics;
  td_contexts contexts;
  td_registry *registry;
  td_executor *executor;
  td_pullers pullers;
  td_store_bridge bridge;
  td_path checkpoint_dir;
  td_service service;
  td_endpoint endpoints[TD_MAX_ENDPOINTS];
  size_t endpoint_count;
} td_daemon;

#endif
