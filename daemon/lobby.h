// Where one loop's connections wait until their handshake is over and they are admitted. Anyone can
// get this far, so both the time and the room are limited.
#ifndef TD_DAEMON_LOBBY_H
#define TD_DAEMON_LOBBY_H

#include <stdbool.h>
#include <sys/queue.h>
#include <uv.h>

#include "tensord/status.h"

// Starts zeroed, but for `owner`.
typedef struct td_guest {
  void *owner;
  uint64_t deadline; // On the loop's clock; 0 unless it is in the lobby.
  TAILQ_ENTRY(td_guest) link;
} td_guest;

// The guest has left already.
typedef void td_expel_callback(void *owner, const td_error *cause);

typedef struct td_lobby {
  TAILQ_HEAD(, td_guest) guests; // The oldest first.
  size_t count;
  size_t capacity;
  uint64_t timeout;
  td_expel_callback *expel;
  uv_timer_t timer;
} td_lobby;

void td_lobby_init(td_lobby *lobby, uv_loop_t *loop, size_t capacity, uint64_t timeout,
                   td_expel_callback *expel);

// The struct must last until the loop has run again.
void td_lobby_close(td_lobby *lobby);

// If the lobby is full, its oldest guest is expelled, so that those who linger cannot keep others
// out. Both do nothing if the guest is already where they would put it.
void td_lobby_enter(td_lobby *lobby, td_guest *guest);
void td_lobby_leave(td_lobby *lobby, td_guest *guest);

#endif
