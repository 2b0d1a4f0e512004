// The sockets that the daemon listens on.
#ifndef TD_DAEMON_SOCKET_H
#define TD_DAEMON_SOCKET_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/text.h"
#include "daemon/config.h"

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
  bool is_inherited; // From systemd, which keeps it open between our runs.
  int socket;        // -1 unless it is open.
} td_endpoint;

// Both make an endpoint. The first looks a host's name up, and opens nothing.
TD_MUST_USE td_code td_endpoint_resolve(const char *text, td_endpoint *out_endpoint,
                                        td_error *error);
TD_MUST_USE td_code td_endpoint_inherit(int socket, td_endpoint *out_endpoint, td_error *error);

// Leaves it listening, and non-blocking. A socket file that a dead daemon left behind is replaced.
TD_MUST_USE td_code td_endpoint_open(td_endpoint *endpoint, const td_config *config,
                                     td_error *error);

// Does nothing if it is not open.
void td_endpoint_close(td_endpoint *endpoint);

// As --listen would have it; once open, with the port that the system chose.
td_phrase td_endpoint_name(const td_endpoint *endpoint);

// Octal permissions, and a group's name or number.
TD_MUST_USE td_code td_mode_parse(const char *text, mode_t *out_mode, td_error *error);
TD_MUST_USE td_code td_group_parse(const char *text, gid_t *out_group, td_error *error);

#endif
