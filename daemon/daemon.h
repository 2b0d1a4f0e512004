// What all of the daemon's threads share.
#ifndef TD_DAEMON_DAEMON_H
#define TD_DAEMON_DAEMON_H

#include "base/confined.h"
#include "daemon/access/gate.h"
#include "daemon/follow/connector.h"
#include "runtime/executor/environment.h"
#include "runtime/service/eager/contexts.h"
#include "runtime/service/pull/inbox.h"
#include "service/peer.h"
#include "service/service.h"
#include "tensord/function.h"

enum { TD_MAX_ENDPOINTS = 2 * TD_MAX_FLAG_REPEATS };

typedef struct td_daemon {
  td_config config; // The settings as they were at the start; a reload does not change this copy.
  td_logger logger;
  td_gate gate;
  td_socket_connector connector;
  uint64_t following_hash; // Of the settings that the following was last started with, or 0.
  td_metrics metrics;
  td_contexts contexts;
  td_registry *registry;
  td_executor *executor;
  td_pullers pullers;
  td_task_queue lanes[TD_LANES]; // The queues of the worker threads.
  atomic_uint_least64_t lent;    // The size of all the loops' loans; see daemon/connection/loans.h.
  atomic_uint_least64_t orphans; // How many loans have outlasted their connections.
  td_environment environment;
  td_path checkpoint_dir;
  td_service service;
  td_endpoint endpoints[TD_MAX_ENDPOINTS];
  size_t endpoint_count;
} td_daemon;

#endif
