// The options that both ends give a TCP socket. No option is needed for correctness, so no function
// here reports a failure.
#ifndef TD_NET_TCP_H
#define TD_NET_TCP_H

#include "net/ip.h"

// A value above INT_MAX is reduced to INT_MAX.
void td_socket_set(int socket, int level, int name, uint64_t value);

// Chooses the congestion control for a socket that is about to connect to `ip` or to listen on it,
// or that has been accepted from `ip`.
void td_tcp_set_congestion_control(int socket, td_ip ip);

// Asks for a larger send buffer if the link is so long that the largest buffer which Linux chooses
// by itself cannot fill it. Call this function whenever the socket has no room for a write, until
// it returns true.
bool td_tcp_grow_send_buffer(int socket);

// Lets a connection take in about `size` bytes before any is read, as far as net.ipv4.tcp_rmem
// allows.
void td_tcp_grow_receive_buffer(int socket, uint64_t size);

#endif
