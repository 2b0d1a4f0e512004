// The main thread: it accepts connections for the loops, keeps house, and waits for a signal.
#ifndef TD_DAEMON_SERVER_H
#define TD_DAEMON_SERVER_H

#include "daemon/config.h"
#include "service/call.h"

// Serves until SIGTERM or SIGINT. When it returns, no connection or thread is left.
TD_MUST_USE td_code td_server_run(const td_config *config, const td_service *service,
                                  td_error *error);

#endif
