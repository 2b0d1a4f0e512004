// Making the connection, and waiting on it.
#ifndef TD_CLIENT_DIAL_H
#define TD_CLIENT_DIAL_H

#include <stdint.h>

#include "tensord/status.h"

// A deadline is a time on td_steady_now's clock.
#define TD_NO_DEADLINE UINT64_MAX

// Where to go when the caller names no address.
const char *td_default_address(void);

// Gives a connected, blocking socket.
TD_MUST_USE td_code td_dial(const char *address, uint64_t deadline, int *out_socket,
                            td_error *error);

// Waits for any of poll's `events`. Returns those that came, or 0 at the deadline.
int td_await(int socket, short events, uint64_t deadline);

#endif
