// The sockets that the daemon listens on.
#ifndef TD_DAEMON_LISTEN_SOCKET_H
#define TD_DAEMON_LISTEN_SOCKET_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/text.h"
#include "daemon/config/config.h"

typedef union td_socket_address {
  struct sockaddr generic;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
  struct sockaddr_un local;
} td_socket_address;

typedef struct td_endpoint {
  td_socket_address address;
  socklen_t address_size;
  bool needs_tls;
  bool is_public;    // It is an open Unix socket to which every user can connect.
  bool is_inherited; // The socket is from systemd, which keeps it open between the daemon's runs.
  int socket;        // -1 unless the endpoint is open.
} td_endpoint;

// Both functions make an endpoint. td_endpoint_resolve looks up a host name, and opens no socket.
TD_MUST_USE td_code td_endpoint_resolve(const char *text, td_endpoint *out_endpoint,
                                        td_error *error);
TD_MUST_USE td_code td_endpoint_inherit(int socket, td_endpoint *out_endpoint, td_error *error);

// Opens a non-blocking listening socket. A socket file that a dead daemon left behind is replaced.
TD_MUST_USE td_code td_endpoint_open(td_endpoint *endpoint, const td_config *config,
                                     td_error *error);

// Does nothing if the endpoint is not open.
void td_endpoint_close(td_endpoint *endpoint);

// Returns the address as --listen spells it. For an open endpoint, the port is the one that the
// system chose.
td_phrase td_endpoint_name(const td_endpoint *endpoint);

// td_mode_parse takes permissions in octal, and td_group_parse takes a group's name or number.
TD_MUST_USE td_code td_mode_parse(const char *text, mode_t *out_mode, td_error *error);
TD_MUST_USE td_code td_group_parse(const char *text, gid_t *out_group, td_error *error);

#endif
