// Flags written in a file, as lines of `key = value`.
#ifndef TD_DAEMON_CONFIG_FILE_H
#define TD_DAEMON_CONFIG_FILE_H

#include "base/arena.h"
#include "base/flags.h"

// Sets the fields of `settings`, whose text goes into `arena`. Fails with TD_INVALID_ARGUMENT,
// naming the line.
TD_MUST_USE td_code td_config_file_read(const char *path, const td_flag *table, void *settings,
                                        td_arena *arena, td_error *error);

#endif
