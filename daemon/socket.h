// Opening a listening socket.
#ifndef TD_DAEMON_SOCKET_H
#define TD_DAEMON_SOCKET_H

#include "base/address.h"
#include "base/text.h"

// Gives a non-blocking socket that listens on `address`, which must be loopback or a Unix socket.
// A socket file that a dead daemon left behind is replaced.
TD_MUST_USE td_code td_socket_listen(const td_address *address, int *out_socket, td_error *error);

// The address that a socket is bound to, with the port that the system chose.
td_phrase td_socket_address(int socket);

#endif
