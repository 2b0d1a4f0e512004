// How far drafts and their writers have come, for those who only look on.
#ifndef TD_STORE_DRAFT_PROGRESS_H
#define TD_STORE_DRAFT_PROGRESS_H

#include "store/draft.h"

// Returns 0 for a draft that has no id.
uint64_t td_draft_id(const td_draft *draft);

// Returns the size of all the data of the writer's part.
uint64_t td_writer_size(const td_writer *writer);

typedef struct td_draft_progress {
  bool is_idle;        // The draft is open, and has no writer. The rest is set only then.
  uint64_t written;    // By all of its parts, complete or not.
  uint64_t idle_since; // On td_steady_now's clock.
} td_draft_progress;

td_draft_progress td_draft_measure(td_draft *draft);

#endif
