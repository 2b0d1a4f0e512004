// The file in a backup that lists one name's versions. docs/storage.md specifies it.
#ifndef TD_CLI_SYNC_BACKUP_INDEX_H
#define TD_CLI_SYNC_BACKUP_INDEX_H

#include "base/memory/arena.h"
#include "client/cli/sync/history.h"

// Reads the file. The results are in the arena, and the history is not empty. Fails with
// TD_NOT_FOUND if there is no file, with TD_DATA_LOSS, and with TD_UNIMPLEMENTED for the format of
// a later release.
TD_MUST_USE td_code td_backup_index_read(const char *path, td_arena *arena, const char **out_name,
                                         td_sync_history *out_history, td_error *error);

// Replaces the file in one step, and syncs it.
TD_MUST_USE td_code td_backup_index_write(const char *path, const char *name,
                                          td_sync_history history, td_error *error);

#endif
