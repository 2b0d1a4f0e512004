// What the store keeps in order to bound its room, and to find more.
#ifndef TD_STORE_ROOM_H
#define TD_STORE_ROOM_H

#include "store/account.h"

// The store's lock guards it.
typedef struct td_room {
  td_accounts accounts;
} td_room;

void td_room_init(td_room *room);

// No quota may be left.
void td_room_fini(td_room *room);

#endif
