// The main thread: it accepts connections for the loops, keeps house, and waits for a signal.
#ifndef TD_DAEMON_SERVER_H
#define TD_DAEMON_SERVER_H

#include "daemon/config.h"
#include "service/call.h"

// Blocks or unblocks SIGTERM and SIGINT for this thread, and for those that it goes on to start.
void td_hold_stop_signals(bool is_held);

// Serves until one of them comes, and lets them through only for that time. When it returns, no
// connection or loop is left.
TD_MUST_USE td_code td_server_run(const td_config *config, const td_service *service,
                                  td_error *error);

#endif
