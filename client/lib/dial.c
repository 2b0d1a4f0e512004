#include "client/lib/dial.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/address.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

#define SERVICE_SOCKET "/run/tensord/tensord.sock"

const char *td_default_address(void) {
  const char *address = getenv("TENSORD_ADDR");
  if (!td_is_empty(address)) return address;
  return access(SERVICE_SOCKET, F_OK) == 0 ? "unix:" SERVICE_SOCKET : TD_DEFAULT_ADDRESS;
}

int td_await(int socket, short events, uint64_t deadline) {
  struct pollfd watched = {.fd = socket, .events = events};
  for (uint64_t now; (now = td_steady_now()) < deadline;) {
    int milliseconds = (int)td_min((deadline - now) / 1000 + 1, INT_MAX);
    int ready = poll(&watched, 1, milliseconds);
    if (ready > 0) return watched.revents;
    if (ready < 0 && errno != EINTR) return POLLERR;
  }
  return 0;
}

// Returns 0 or an errno. A blocking connect obeys the send timeout, and unlike poll that also
// covers a Unix socket whose backlog is full.
static int connect_by(int socket, const struct sockaddr *address, socklen_t size,
                      uint64_t deadline) {
  for (uint64_t now; (now = td_steady_now()) < deadline;) {
    uint64_t left = deadline == TD_NO_DEADLINE ? 0 : deadline - now;
    struct timeval timeout = {(time_t)(left / 1000000), (suseconds_t)(left % 1000000)};
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    if (connect(socket, address, size) == 0 || errno == EISCONN) return 0;
    if (errno != EINTR && errno != EINPROGRESS && errno != EALREADY && errno != EAGAIN)
      return errno;
  }
  return ETIME;
}

static td_code dial_one(const struct sockaddr *address, socklen_t size, uint64_t deadline,
                        int *out_socket, td_error *error) {
  int dialled = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  int errnum = dialled < 0 ? errno : connect_by(dialled, address, size, deadline);
  if (errnum == 0) {
    int on = 1;
    if (address->sa_family != AF_UNIX)
      setsockopt(dialled, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    *out_socket = dialled;
    return TD_OK;
  }
  if (dialled >= 0) close(dialled);
  if (errnum == ETIME) return td_fail(error, TD_DEADLINE_EXCEEDED, "timed out");
  bool is_absent = errnum == ECONNREFUSED || errnum == ENOENT;
  return td_fail(error, TD_UNAVAILABLE, "%s%s", strerror(errnum),
                 is_absent ? "; is tensord running there?" : "");
}

static td_code dial_unix(const char *path, uint64_t deadline, int *out_socket, td_error *error) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  memcpy(address.sun_path, path, strlen(path));
  return dial_one((struct sockaddr *)&address, sizeof address, deadline, out_socket, error);
}

static td_code dial_tcp(const td_address *address, uint64_t deadline, int *out_socket,
                        td_error *error) {
  struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
  struct addrinfo *found;
  int status = getaddrinfo(address->host, address->port, &hints, &found);
  if (status != 0) return td_fail(error, TD_UNAVAILABLE, "%s", gai_strerror(status));
  td_code code = TD_UNAVAILABLE;
  for (const struct addrinfo *at = found; at && code == TD_UNAVAILABLE; at = at->ai_next)
    code = dial_one(at->ai_addr, at->ai_addrlen, deadline, out_socket, error);
  freeaddrinfo(found);
  return code;
}

td_code td_dial(const char *address, uint64_t deadline, int *out_socket, td_error *error) {
  td_address parsed;
  TD_TRY(td_address_parse(address, &parsed, error));
  td_code code = parsed.is_unix ? dial_unix(parsed.path, deadline, out_socket, error)
                                : dial_tcp(&parsed, deadline, out_socket, error);
  return code ? td_wrap(error, code, "cannot connect to %s", td_quote(address).text) : TD_OK;
}
