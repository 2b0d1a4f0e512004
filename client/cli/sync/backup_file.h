// The file in a backup that has one version's content. It has the format of the daemon's own files.
#ifndef TD_CLI_SYNC_BACKUP_FILE_H
#define TD_CLI_SYNC_BACKUP_FILE_H

#include "client/cli/sync/reader.h"
#include "format/safetensors/stored.h"

typedef struct td_backup_file {
  int fd;
  td_arena arena;
  td_stored stored;
  uint64_t data_offset;
  td_contents contents;
} td_backup_file;

// Checks the header and the file's size, and fails with TD_DATA_LOSS, also if the file is missing.
// Call td_backup_file_close even if this fails.
TD_MUST_USE td_code td_backup_file_open(td_backup_file *file, const char *path, td_error *error);

// Leaves a file that can be closed again.
void td_backup_file_close(td_backup_file *file);

TD_MUST_USE td_code td_backup_file_read(const td_backup_file *file, size_t index, uint64_t offset,
                                        void *data, size_t size, td_error *error);

// Writes all that the reader has. The file appears whole or not at all, and is synced.
TD_MUST_USE td_code td_backup_file_write(const char *path, const char *name, td_sync_reader *reader,
                                         td_error *error);

#endif
