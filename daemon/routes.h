// One loop's connections to other tasks: it takes pulls from its inbox, and finds or makes a
// channel for each.
#ifndef TD_DAEMON_ROUTES_H
#define TD_DAEMON_ROUTES_H

#include "daemon/connection.h"

typedef struct td_routes {
  td_connections *connections;
  td_inbox *inbox;
  LIST_HEAD(, td_route) all;
  uint64_t edition; // Of the rules that they were last checked by.
} td_routes;

// Opens the inbox, which then rings the connections' doorbell.
void td_routes_init(td_routes *routes, td_connections *connections, td_inbox *inbox);

// Call it when the doorbell rings.
void td_routes_run(td_routes *routes);

// Closes the inbox, and ends every pull. It may be repeated.
void td_routes_close(td_routes *routes);

#endif
