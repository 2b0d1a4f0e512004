#include "daemon/lobby.h"

#include "base/error.h"

static void expel_oldest(td_lobby *lobby, const td_error *cause) {
  td_guest *oldest = TAILQ_FIRST(&lobby->guests);
  td_lobby_leave(lobby, oldest);
  lobby->expel(oldest->owner, cause);
}

static void on_timer(uv_timer_t *timer) {
  td_lobby *lobby = timer->data;
  uint64_t now = uv_now(timer->loop);
  td_error cause;
  td_error_set(&cause, "the peer was not admitted within %g s", (double)lobby->timeout / 1000);
  while (lobby->count > 0 && TAILQ_FIRST(&lobby->guests)->deadline <= now)
    expel_oldest(lobby, &cause);
  if (lobby->count > 0)
    uv_timer_start(timer, on_timer, TAILQ_FIRST(&lobby->guests)->deadline - now, 0);
}

void td_lobby_init(td_lobby *lobby, uv_loop_t *loop, size_t capacity, uint64_t timeout,
                   td_expel_callback *expel) {
  *lobby = (td_lobby){.capacity = capacity, .timeout = timeout, .expel = expel};
  TAILQ_INIT(&lobby->guests);
  uv_timer_init(loop, &lobby->timer);
  lobby->timer.data = lobby;
}

void td_lobby_close(td_lobby *lobby) {
  uv_close((uv_handle_t *)&lobby->timer, NULL);
}

void td_lobby_enter(td_lobby *lobby, td_guest *guest) {
  if (guest->deadline) return;
  if (lobby->count == lobby->capacity)
    expel_oldest(lobby, &(td_error){"too many peers were waiting to be admitted"});
  guest->deadline = uv_now(lobby->timer.loop) + lobby->timeout;
  TAILQ_INSERT_TAIL(&lobby->guests, guest, link);
  if (++lobby->count == 1) uv_timer_start(&lobby->timer, on_timer, lobby->timeout, 0);
}

void td_lobby_leave(td_lobby *lobby, td_guest *guest) {
  if (!guest->deadline) return;
  guest->deadline = 0;
  TAILQ_REMOVE(&lobby->guests, guest, link);
  lobby->count--;
}
