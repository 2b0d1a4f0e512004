// The part of the pool that only the daemon needs.
#ifndef TD_BASE_POOL_H
#define TD_BASE_POOL_H

#include <stdbool.h>

#include "tensord/memory.h"

enum { TD_POOL_OVERDRAFT = 32 << 20 };

// An allocator that may pass the pool's limit by TD_POOL_OVERDRAFT. Connections, small requests and
// replies come from it, so that a full daemon can still be read from and emptied.
td_allocator *td_pool_overdraft_allocator(td_pool *pool);

// Whether half of that is gone. The rest is for peers that hold little and read their replies.
bool td_pool_is_short(td_pool *pool);

// Between these two, a small block that this thread frees is kept for its next of that size, and
// neither takes a lock. That suits pipelined sends, each of which frees what the next will need.
// A burst must not block, and bursts do not nest.
void td_pool_begin_burst(td_pool *pool);
void td_pool_end_burst(void);

// Lets every allocation pass the limit by `slack` more, until this is called again with 0.
void td_pool_set_slack(td_pool *pool, size_t slack);

size_t td_pool_limit(const td_pool *pool);

#endif
