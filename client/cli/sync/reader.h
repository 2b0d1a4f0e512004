// Reads one version from a site, a block at a time, and checks it against its content id.
#ifndef TD_CLI_SYNC_READER_H
#define TD_CLI_SYNC_READER_H

#include "client/cli/progress.h"
#include "client/cli/sync/site.h"
#include "delta/digest.h"

typedef struct td_sync_reader {
  td_site *site;
  const td_sync_version *version;
  td_contents contents;
  td_progress progress;
  uint64_t size;   // Of all the data.
  uint64_t left;   // What has not been read of that.
  bool has_failed; // If so, the message has the site's role ahead of it.
  size_t index;    // The tensor and the offset at which the last block ended.
  uint64_t offset;
  td_digest digest;
  uint8_t *buffer;
} td_sync_reader;

typedef struct td_sync_block {
  size_t index;
  uint64_t offset;
  td_span data; // It lasts until the next call.
} td_sync_block;

// Call td_sync_reader_close even if this fails.
TD_MUST_USE td_code td_sync_reader_open(td_sync_reader *reader, const td_sync_task *task,
                                        td_site *site, const td_sync_version *version,
                                        td_error *error);
void td_sync_reader_close(td_sync_reader *reader);

// Call it only while some data is left. If the version does not match its id, this fails with
// TD_DATA_LOSS in place of giving the last block, so that no copy of it can be completed.
TD_MUST_USE td_code td_sync_reader_next(td_sync_reader *reader, td_sync_block *out_block,
                                        td_error *error);

TD_MUST_USE td_code td_sync_reader_rewind(td_sync_reader *reader, td_error *error);

// Reads a whole version, only to check it.
TD_MUST_USE td_code td_sync_check(const td_sync_task *task, td_site *site,
                                  const td_sync_version *version, td_error *error);

#endif
