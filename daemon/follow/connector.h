// A follower's connections to its sources and their relays. They are made as the client library
// makes its own, and docs/security.md gives the rules for where they may go.
#ifndef TD_DAEMON_FOLLOW_CONNECTOR_H
#define TD_DAEMON_FOLLOW_CONNECTOR_H

#include <limits.h>

#include "daemon/access/network.h"
#include "daemon/config/config.h"
#include "service/follow/following.h"

// The settings that a reload replaces. An empty path stands for none.
typedef struct td_outgoing_policy {
  td_network allowed[TD_MAX_FLAG_REPEATS];
  size_t allowed_count;
  char token_file[PATH_MAX];
  char tls_ca[PATH_MAX];
  char tls_cert[PATH_MAX];
  char tls_key[PATH_MAX];
} td_outgoing_policy;

// Fails if a file cannot be used, or a source's address is one that the policy forbids.
TD_MUST_USE td_code td_outgoing_policy_load(td_outgoing_policy *policy, const td_config *config,
                                            td_error *error);

typedef struct td_socket_connector {
  td_connector connector;
  pthread_mutex_t lock; // Guards the policy.
  td_outgoing_policy policy;
} td_socket_connector;

void td_socket_connector_init(td_socket_connector *connector);

// Open connections are replaced before their next requests.
void td_socket_connector_set_policy(td_socket_connector *connector,
                                    const td_outgoing_policy *policy);

#endif
