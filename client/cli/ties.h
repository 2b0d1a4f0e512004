// Tied tensors in files. A file that tensorctl writes has each tensor under all of its names, since
// other programs know nothing of ties. Its metadata still has them, so a send can restore them.
#ifndef TD_CLI_TIES_H
#define TD_CLI_TIES_H

#include "client/cli/files.h"

// Turns the data of a bundle into that of its tensors under all of their names. Starts zeroed.
typedef struct td_untying {
  td_contents contents; // With a tensor for each name.
  td_pull *pull;
  void *pull_context;
  struct td_untied *places; // One for each of those tensors, or NULL if the bundle has no ties.
  td_input scratch;         // Keeps the data that is wanted again.
  size_t index;
  uint64_t offset;
} td_untying;

// `pull` gives the data of `stored`. Call td_untying_fini even if this fails.
TD_MUST_USE td_code td_untying_init(td_untying *untying, const td_contents *stored, td_pull *pull,
                                    void *pull_context, td_arena *arena, td_error *error);
void td_untying_fini(td_untying *untying);

// A td_pull for `untying->contents`.
TD_MUST_USE td_code td_untying_pull(void *untying, void *data, size_t size, td_error *error);

// Leaves out each tensor that the metadata ties to another, if the two are still equal. Call it
// before any read.
TD_MUST_USE td_code td_files_restore_ties(td_files *files, td_error *error);

#endif
