// Accepts the connections of one address, on the main thread.
#ifndef TD_DAEMON_LISTENER_H
#define TD_DAEMON_LISTENER_H

#include <uv.h>

#include "base/address.h"

// Takes over a non-blocking socket.
typedef void td_accept_callback(void *context, int socket);

// Starts zeroed.
typedef struct td_listener {
  td_address address;
  int socket;
  bool is_open;
  bool is_starved;
  td_accept_callback *on_accept;
  void *context;
  uv_poll_t poll;
  uv_timer_t retry_timer;
} td_listener;

TD_MUST_USE td_code td_listener_open(td_listener *listener, uv_loop_t *loop, const char *address,
                                     td_accept_callback *on_accept, void *context, td_error *error);

// The struct must last until the loop has run again. Does nothing if the listener is not open.
void td_listener_close(td_listener *listener);

#endif
