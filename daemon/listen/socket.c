#include "daemon/listen/socket.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/address.h"
#include "base/exclusive.h"
#include "base/numbers.h"
#include "base/units.h"
#include "net/tcp.h"

enum { KEEPALIVE_PROBES = 3, MOST_KEEPALIVE_SECONDS = 32767, OWNER_ONLY = 0600 };

static const int socket_type = SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC;

td_code td_mode_parse(const char *text, mode_t *out_mode, td_error *error) {
  size_t digits = strspn(text, "01234567");
  *out_mode = (mode_t)strtoul(text, NULL, 8);
  if (digits >= 3 && digits <= 4 && !text[digits] && *out_mode <= ACCESSPERMS) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "%s is no mode; write it in octal, like 660",
                 td_quote(text).text);
}

td_code td_group_parse(const char *text, gid_t *out_group, td_error *error) {
  const struct group *group = getgrnam(text);
  uint64_t number = group ? group->gr_gid : 0;
  if (!group && td_parse_count(text, 0, UINT32_MAX - 1, &number, NULL))
    return td_fail(error, TD_INVALID_ARGUMENT, "there is no group %s", td_quote(text).text);
  *out_group = (gid_t)number;
  return TD_OK;
}

static bool is_unix(const td_endpoint *endpoint) {
  return endpoint->address.generic.sa_family == AF_UNIX;
}

td_code td_endpoint_resolve(const char *text, td_endpoint *out_endpoint, td_error *error) {
  td_address address;
  TD_TRY(td_address_parse(text, &address, error));
  *out_endpoint = (td_endpoint){.needs_tls = address.is_tls, .socket = -1};
  if (address.is_unix) {
    out_endpoint->address.local.sun_family = AF_UNIX;
    out_endpoint->address_size = sizeof(struct sockaddr_un);
    memcpy(out_endpoint->address.local.sun_path, address.path, sizeof address.path);
    return TD_OK;
  }
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found;
  int status = getaddrinfo(address.host, address.port, &hints, &found);
  if (status != 0)
    return td_fail(error, status == EAI_AGAIN ? TD_UNAVAILABLE : TD_INVALID_ARGUMENT,
                   "cannot listen on %s: %s", text, gai_strerror(status));
  // Prefer a name's IPv4 address, because that is where clients look by default.
  const struct addrinfo *chosen = found;
  while (chosen->ai_family != AF_INET && chosen->ai_next)
    chosen = chosen->ai_next;
  out_endpoint->address_size = chosen->ai_addrlen;
  memcpy(&out_endpoint->address, chosen->ai_addr, chosen->ai_addrlen);
  freeaddrinfo(found);
  return TD_OK;
}

static int read_address(td_endpoint *endpoint) {
  endpoint->address_size = sizeof endpoint->address;
  return getsockname(endpoint->socket, &endpoint->address.generic, &endpoint->address_size);
}

td_code td_endpoint_inherit(int socket, td_endpoint *out_endpoint, td_error *error) {
  *out_endpoint = (td_endpoint){.is_inherited = true, .socket = socket};
  // The access policy does not cover other families, and an abstract socket has no mode to guard
  // it.
  if (sd_is_socket(socket, AF_UNSPEC, SOCK_STREAM, 1) > 0 && read_address(out_endpoint) == 0 &&
      (is_unix(out_endpoint) ? out_endpoint->address.local.sun_path[0] != '\0'
                             : sd_is_socket_inet(socket, AF_UNSPEC, 0, -1, 0) > 0))
    return TD_OK;
  return td_fail(
      error, TD_INVALID_ARGUMENT,
      "descriptor %d from systemd is not listening on TCP or on a path; use ListenStream=", socket);
}

static bool is_abandoned(const td_endpoint *endpoint) {
  struct stat status;
  if (lstat(endpoint->address.local.sun_path, &status) != 0 || !S_ISSOCK(status.st_mode))
    return false;
  int probe = socket(AF_UNIX, socket_type, 0);
  if (probe < 0) return false;
  bool is_refused = connect(probe, &endpoint->address.generic, endpoint->address_size) != 0 &&
                    errno == ECONNREFUSED;
  close(probe);
  return is_refused;
}

// Accepted connections inherit these options. A peer's host that has gone is noticed within two
// stall timeouts.
static void tune_tcp(int socket, const td_endpoint *endpoint, uint64_t stall_timeout) {
  uint64_t seconds = td_min(td_max(stall_timeout / 1000, 1), MOST_KEEPALIVE_SECONDS);
  td_tcp_set_congestion_control(socket, td_ip_of(&endpoint->address.generic));
  td_socket_set(socket, SOL_SOCKET, SO_REUSEADDR, true);
  td_socket_set(socket, IPPROTO_TCP, TCP_NODELAY, true);
  td_socket_set(socket, SOL_SOCKET, SO_KEEPALIVE, true);
  td_socket_set(socket, IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  td_socket_set(socket, IPPROTO_TCP, TCP_KEEPINTVL, td_max(seconds / KEEPALIVE_PROBES, 1));
  td_socket_set(socket, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
}

static td_code set_permissions(const char *path, const td_config *config, td_error *error) {
  gid_t group;
  mode_t mode = OWNER_ONLY;
  if (config->socket_group) {
    TD_TRY(td_group_parse(config->socket_group, &group, error));
    if (lchown(path, (uid_t)-1, group) != 0)
      return td_fail_errno(error, errno, "cannot set its group");
  }
  if (config->socket_mode) TD_TRY(td_mode_parse(config->socket_mode, &mode, error));
  return chmod(path, mode) == 0 ? TD_OK : td_fail_errno(error, errno, "cannot set its mode");
}

// The file that bind creates takes its mode from the socket, so the file is closed to other users
// from the start.
static void prepare_unix(int socket, const td_endpoint *endpoint) {
  fchmod(socket, OWNER_ONLY);
  if (is_abandoned(endpoint)) unlink(endpoint->address.local.sun_path);
}

// Nobody can connect before listen, which comes after the permissions are set.
static td_code bind_and_listen(td_endpoint *endpoint, const td_config *config, td_error *error) {
  const char *path = endpoint->address.local.sun_path;
  if (is_unix(endpoint)) TD_TRY(td_exclusive_check_parents(path, error));
  int listener = socket(endpoint->address.generic.sa_family, socket_type, 0);
  if (listener < 0) return td_fail_errno(error, errno, "socket");
  if (is_unix(endpoint))
    prepare_unix(listener, endpoint);
  else
    tune_tcp(listener, endpoint, config->stall_timeout);
  if (bind(listener, &endpoint->address.generic, endpoint->address_size) != 0) {
    td_code code = td_fail_errno(error, errno, "bind");
    close(listener);
    return code;
  }
  endpoint->socket = listener;
  if (is_unix(endpoint)) TD_TRY(set_permissions(path, config, error));
  if (listen(listener, SOMAXCONN) == 0 && read_address(endpoint) == 0) return TD_OK;
  return td_fail_errno(error, errno, "listen");
}

static bool is_public(const td_endpoint *endpoint) {
  struct stat status;
  return is_unix(endpoint) &&
         (stat(endpoint->address.local.sun_path, &status) != 0 || status.st_mode & S_IWOTH);
}

td_code td_endpoint_open(td_endpoint *endpoint, const td_config *config, td_error *error) {
  td_code code = TD_OK;
  if (!endpoint->is_inherited)
    code = bind_and_listen(endpoint, config, error);
  else if (fcntl(endpoint->socket, F_SETFL, O_NONBLOCK) != 0)
    code = td_fail_errno(error, errno, "fcntl");
  else if (!is_unix(endpoint))
    tune_tcp(endpoint->socket, endpoint, config->stall_timeout);
  endpoint->is_public = is_public(endpoint);
  return code ? td_wrap(error, code, "cannot listen on %s", td_endpoint_name(endpoint).text)
              : TD_OK;
}

void td_endpoint_close(td_endpoint *endpoint) {
  if (endpoint->socket < 0) return;
  if (is_unix(endpoint) && !endpoint->is_inherited) unlink(endpoint->address.local.sun_path);
  close(endpoint->socket);
  endpoint->socket = -1;
}

td_phrase td_endpoint_name(const td_endpoint *endpoint) {
  const td_socket_address *address = &endpoint->address;
  td_phrase name = {"?"};
  char host[INET6_ADDRSTRLEN + sizeof "%interface-name-"];
  char port[sizeof "65535"];
  if (is_unix(endpoint))
    snprintf(name.text, sizeof name.text, "unix:%.*s", (int)sizeof address->local.sun_path,
             address->local.sun_path);
  else if (getnameinfo(&address->generic, endpoint->address_size, host, sizeof host, port,
                       sizeof port, NI_NUMERICHOST | NI_NUMERICSERV) == 0)
    snprintf(name.text, sizeof name.text,
             address->generic.sa_family == AF_INET6 ? "%s[%s]:%s" : "%s%s:%s",
             endpoint->needs_tls ? "tls:" : "", host, port);
  return name;
}
