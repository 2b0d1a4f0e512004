// The feed's removals, over a restart. A follower takes a bundle that its source lacks for lost,
// and keeps it, unless it is told of the removal. So a store that has been followed writes its
// removals down. docs/storage.md has the format.
#ifndef TD_STORE_RESTART_REMOVALS_H
#define TD_STORE_RESTART_REMOVALS_H

#include "tensord/store.h"

// Both functions need a state folder. The file only spares followers some stray bundles, so a
// failure is no more than a notice.

// Call it before the store is used.
void td_store_load_removals(td_store *store);

// Does nothing unless there are new removals. Only one thread at a time may call it.
void td_store_save_removals(td_store *store);

#endif
