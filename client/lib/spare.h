// The library's memory for fetches. New pages must be faulted in and zeroed, which costs a large
// fetch a sixth of its speed, so a client keeps the last large block that its caller has freed.
#ifndef TD_CLIENT_SPARE_H
#define TD_CLIENT_SPARE_H

#include <stddef.h>
#include <stdint.h>

#include "tensord/status.h"

typedef struct td_spare td_spare;

// Starts zeroed.
typedef struct td_block {
  void *data;
  size_t capacity;
  td_spare *home; // NULL for a small one.
} td_block;

// `*spare` is the client's, and NULL until its first large block.
TD_MUST_USE td_code td_block_init(td_block *block, td_spare **spare, uint64_t size,
                                  td_error *error);

// Any thread may call this, also after the spare has been closed.
void td_block_fini(td_block *block);

// Accepts NULL.
void td_spare_close(td_spare *spare);

#endif
