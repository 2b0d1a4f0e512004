#include "store/draft_progress.h"

#include "store/internal.h"

uint64_t td_draft_id(const td_draft *draft) {
  return draft->id;
}

uint64_t td_writer_size(const td_writer *writer) {
  return writer->part->upload.slices.boxes.size;
}

td_draft_progress td_draft_measure(td_draft *draft) {
  pthread_mutex_lock(&draft->store->drafts.lock);
  td_draft_progress progress = {0};
  if (draft->state == TD_DRAFT_OPEN && draft->writer_count == 0) {
    progress = (td_draft_progress){.is_idle = true, .idle_since = draft->idle.waits_since};
    const td_part *part;
    LIST_FOREACH (part, &draft->parts, link)
      progress.written += part->upload.slices.position;
  }
  pthread_mutex_unlock(&draft->store->drafts.lock);
  return progress;
}
