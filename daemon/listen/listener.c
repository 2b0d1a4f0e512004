#include "daemon/listen/listener.h"

#include <errno.h>

#include "base/assert.h"
#include "net/tcp.h"

enum { ACCEPTS_PER_TURN = 64, RETRY_MILLISECONDS = 100 };

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer) {
  td_listener *listener = timer->data;
  uv_poll_start(&listener->poll, UV_READABLE, on_readable);
}

// While the process is out of descriptors, the socket stays readable. So the listener pauses, and
// its peers wait in the backlog.
static void pause_accepting(td_listener *listener, int errnum) {
  if (!listener->is_paused)
    td_log_rationed(listener->logger, TD_LOG_ERROR, "cannot accept on %s for now: %s",
                    td_endpoint_name(listener->endpoint).text, strerror(errnum));
  listener->is_paused = true;
  uv_poll_stop(&listener->poll);
  uv_timer_start(&listener->retry_timer, on_retry, RETRY_MILLISECONDS, 0);
}

// The user is found at once, because that is impossible once a TCP peer has closed its socket.
static td_owner find_owner(td_listener *listener, int socket, td_ip ip) {
  if (td_ip_is_loopback(ip)) return td_diag_find_owner(&listener->diag, socket);
  struct ucred peer;
  if (!listener->endpoint->is_public ||
      getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) != 0)
    return (td_owner){0};
  return (td_owner){.is_known = peer.uid != listener->diag.unmapped, .user = peer.uid};
}

// Accepts up to `most` connections. Returns 0, or the errno of the accept that failed.
static int accept_some(td_listener *listener, int most) {
  for (int i = 0; i < most; i++) {
    td_socket_address from = {0};
    int socket = accept4(listener->endpoint->socket, &from.generic, &(socklen_t){sizeof from},
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0 && errno != ECONNABORTED && errno != EINTR) return errno;
    if (socket < 0) continue;
    td_ip ip = td_ip_of(&from.generic);
    td_tcp_set_congestion_control(socket, ip);
    // Both families of IP keep the port in the same place.
    listener->on_accept(listener->context, (td_link){.socket = socket,
                                                     .ip = ip,
                                                     .port = ntohs(from.v4.sin_port),
                                                     .owner = find_owner(listener, socket, ip),
                                                     .is_public = listener->endpoint->is_public,
                                                     .needs_tls = listener->endpoint->needs_tls});
  }
  return 0;
}

static void on_readable(uv_poll_t *poll, int status, int events) {
  (void)events;
  td_listener *listener = poll->data;
  int errnum = status < 0 ? -status : accept_some(listener, ACCEPTS_PER_TURN);
  if (errnum == EAGAIN)
    listener->is_paused = false;
  else if (errnum != 0)
    pause_accepting(listener, errnum);
}

td_code td_listener_start(td_listener *listener, uv_loop_t *loop, td_error *error) {
  TD_ASSERT(listener->endpoint->socket >= 0);
  int status = uv_poll_init(loop, &listener->poll, listener->endpoint->socket);
  if (status != 0)
    return td_fail_errno(error, -status, "cannot listen on %s",
                         td_endpoint_name(listener->endpoint).text);
  uv_timer_init(loop, &listener->retry_timer);
  listener->poll.data = listener->retry_timer.data = listener;
  td_diag_init(&listener->diag);
  listener->is_started = true;
  uv_poll_start(&listener->poll, UV_READABLE, on_readable);
  return TD_OK;
}

void td_listener_stop(td_listener *listener) {
  if (!listener->is_started) return;
  listener->is_started = false;
  // Connections in systemd's backlog wait for the daemon's next run. Those in the daemon's own
  // backlog would be reset, so they are accepted now.
  if (!listener->endpoint->is_inherited) accept_some(listener, SOMAXCONN);
  uv_close((uv_handle_t *)&listener->poll, NULL);
  uv_close((uv_handle_t *)&listener->retry_timer, NULL);
  td_diag_fini(&listener->diag);
  td_endpoint_close(listener->endpoint);
}
