#include "store/room.h"

#include "base/assert.h"

void td_room_init(td_room *room) {
  *room = (td_room){0};
}

void td_room_fini(td_room *room) {
  TD_ASSERT(RB_EMPTY(&room->accounts.tree));
}
