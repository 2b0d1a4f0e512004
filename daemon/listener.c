#include "daemon/listener.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/log.h"
#include "daemon/socket.h"

enum { ACCEPTS_PER_TURN = 64, RETRY_MILLISECONDS = 100 };

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer) {
  td_listener *listener = timer->data;
  uv_poll_start(&listener->poll, UV_READABLE, on_readable);
}

// Out of descriptors, the socket stays readable. Its peers wait in the backlog while we rest.
static void rest(td_listener *listener, int errnum) {
  if (!listener->is_starved)
    td_log(TD_LOG_WARNING, "cannot accept on %s for now: %s",
           td_socket_address(listener->socket).text, strerror(errnum));
  listener->is_starved = true;
  uv_poll_stop(&listener->poll);
  uv_timer_start(&listener->retry_timer, on_retry, RETRY_MILLISECONDS, 0);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
  (void)events;
  td_listener *listener = poll->data;
  int errnum = -status;
  for (int i = 0; i < ACCEPTS_PER_TURN && errnum == 0; i++) {
    int socket = accept4(listener->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0)
      listener->on_accept(listener->context, socket);
    else if (errno != ECONNABORTED && errno != EINTR)
      errnum = errno;
  }
  if (errnum == EAGAIN)
    listener->is_starved = false;
  else if (errnum != 0)
    rest(listener, errnum);
}

static void close_socket(td_listener *listener) {
  if (listener->address.is_unix) unlink(listener->address.path);
  close(listener->socket);
}

td_code td_listener_open(td_listener *listener, uv_loop_t *loop, const char *address,
                         td_accept_callback *on_accept, void *context, td_error *error) {
  TD_TRY(td_address_parse(address, &listener->address, error));
  td_code code = td_socket_listen(&listener->address, &listener->socket, error);
  if (code) return td_wrap(error, code, "cannot listen on %s", address);
  int status = uv_poll_init(loop, &listener->poll, listener->socket);
  if (status != 0) {
    close_socket(listener);
    return td_fail_errno(error, -status, "cannot listen on %s", address);
  }
  uv_timer_init(loop, &listener->retry_timer);
  listener->poll.data = listener->retry_timer.data = listener;
  listener->on_accept = on_accept;
  listener->context = context;
  listener->is_open = true;
  uv_poll_start(&listener->poll, UV_READABLE, on_readable);
  return TD_OK;
}

void td_listener_close(td_listener *listener) {
  if (!listener->is_open) return;
  listener->is_open = false;
  uv_close((uv_handle_t *)&listener->poll, NULL);
  uv_close((uv_handle_t *)&listener->retry_timer, NULL);
  close_socket(listener);
}
