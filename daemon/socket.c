#include "daemon/socket.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/error.h"

static const int socket_type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

static td_code bind_and_listen(const struct sockaddr *address, socklen_t size, int *out_socket,
                               td_error *error) {
  int listener = socket(address->sa_family, socket_type, 0);
  if (listener < 0) return td_fail_errno(error, errno, "socket");
  if (address->sa_family != AF_UNIX) {
    int on = 1;
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on); // Connections inherit it.
  }
  if (bind(listener, address, size) == 0 && listen(listener, SOMAXCONN) == 0) {
    *out_socket = listener;
    return TD_OK;
  }
  td_code code = td_fail_errno(error, errno, "bind");
  close(listener);
  return code;
}

static bool is_abandoned(const struct sockaddr_un *address) {
  struct stat status;
  if (lstat(address->sun_path, &status) != 0 || !S_ISSOCK(status.st_mode)) return false;
  int probe = socket(AF_UNIX, socket_type, 0);
  if (probe < 0) return false;
  bool is_refused = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 &&
                    errno == ECONNREFUSED;
  close(probe);
  return is_refused;
}

static td_code listen_unix(const char *path, int *out_socket, td_error *error) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  memcpy(address.sun_path, path, strlen(path));
  if (is_abandoned(&address)) unlink(path);
  return bind_and_listen((const struct sockaddr *)&address, sizeof address, out_socket, error);
}

static bool is_loopback(const struct sockaddr *address) {
  if (address->sa_family == AF_INET6)
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
  return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

static td_code listen_tcp(const td_address *address, int *out_socket, td_error *error) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found;
  int status = getaddrinfo(address->host, address->port, &hints, &found);
  if (status != 0) return td_fail(error, TD_INVALID_ARGUMENT, "%s", gai_strerror(status));
  // Of a name's addresses, take the IPv4 one: that is where clients look by default.
  const struct addrinfo *chosen = found;
  while (chosen->ai_family != AF_INET && chosen->ai_next)
    chosen = chosen->ai_next;
  td_code code = is_loopback(chosen->ai_addr)
                     ? bind_and_listen(chosen->ai_addr, chosen->ai_addrlen, out_socket, error)
                     : td_fail(error, TD_INVALID_ARGUMENT,
                               "tensord has no access control, so it listens only on loopback "
                               "(127.0.0.1 or [::1]) and on Unix sockets");
  freeaddrinfo(found);
  return code;
}

td_code td_socket_listen(const td_address *address, int *out_socket, td_error *error) {
  return address->is_unix ? listen_unix(address->path, out_socket, error)
                          : listen_tcp(address, out_socket, error);
}

td_phrase td_socket_address(int socket) {
  td_phrase phrase = {"?"};
  struct sockaddr_storage address = {0};
  socklen_t size = sizeof address;
  char host[INET6_ADDRSTRLEN];
  char port[sizeof "65535"];
  if (getsockname(socket, (struct sockaddr *)&address, &size) != 0) return phrase;
  if (address.ss_family == AF_UNIX)
    snprintf(phrase.text, sizeof phrase.text, "unix:%s",
             ((struct sockaddr_un *)&address)->sun_path);
  else if (getnameinfo((struct sockaddr *)&address, size, host, sizeof host, port, sizeof port,
                       NI_NUMERICHOST | NI_NUMERICSERV) == 0)
    snprintf(phrase.text, sizeof phrase.text, address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s",
             host, port);
  return phrase;
}
