// One of the --threads event loops: a thread that serves the connections handed to it.
#ifndef TD_DAEMON_LOOP_H
#define TD_DAEMON_LOOP_H

#include "service/call.h"

typedef struct td_loop td_loop;

TD_MUST_USE td_code td_loop_start(const td_service *service, uint64_t stall_timeout,
                                  td_loop **out_loop, td_error *error);

// Hands a socket over, from any thread.
void td_loop_adopt(td_loop *loop, int socket);

// Closes its connections, waits for the thread, and frees the loop. Accepts NULL.
void td_loop_stop(td_loop *loop);

#endif
