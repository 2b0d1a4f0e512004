// The options that both ends give a TCP socket. None is needed for correctness, so none can fail.
#ifndef TD_NET_TCP_H
#define TD_NET_TCP_H

#include "net/ip.h"

// A value beyond INT_MAX counts as that.
void td_socket_set(int socket, int level, int name, uint64_t value);

// For a socket that is about to connect to `ip` or to listen on it, or that has been accepted from
// it.
void td_tcp_suit(int socket, td_ip ip);

// Call it when the socket has no room for a write, until it returns true. If the link is so long
// that the largest buffer which Linux gives by itself cannot fill it, this asks for a larger one.
bool td_tcp_widen(int socket);

#endif
