// Making the socket.
#ifndef TD_CLIENT_DIAL_H
#define TD_CLIENT_DIAL_H

#include <stdint.h>

#include "base/address.h"
#include "client/lib/cancel.h"

#define TD_SERVICE_SOCKET "/run/tensord/tensord.sock"

// Gives a connected, blocking socket. Over TCP, it fails once the peer's host has not answered for
// `keepalive_ms`.
TD_MUST_USE td_code td_dial(const td_address *address, uint64_t keepalive_ms, uint64_t deadline,
                            td_cancel *cancel, int *out_socket, td_error *error);

#endif
