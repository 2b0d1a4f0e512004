#include "client/cli/sync/reader.h"

#include <inttypes.h>

#include "base/assert.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"

static td_code blame(td_sync_reader *reader, td_code code, td_error *error) {
  if (code == TD_OK) return TD_OK;
  reader->has_failed = true;
  return td_wrap(error, code, "version %" PRIu64 " at %s", reader->version->number,
                 reader->site->role);
}

static td_code check_if_ended(td_sync_reader *reader, td_error *error) {
  if (reader->left > 0) return TD_OK;
  char digest[TD_DIGEST_DIGITS + 1];
  snprintf(digest, sizeof digest, "%016" PRIx64 "%016" PRIx64, reader->digest.high,
           reader->digest.low);
  td_content_id found = td_content_id_make(digest, &reader->contents);
  if (strcmp(found.text, reader->version->content.text) == 0) return TD_OK;
  return blame(reader, td_fail(error, TD_DATA_LOSS, "it does not match its digest"), error);
}

static td_code start(td_sync_reader *reader, td_error *error) {
  reader->index = reader->offset = reader->size = 0;
  reader->digest = (td_digest){0};
  for (size_t i = 0; i < reader->contents.count; i++) {
    const td_view *tensor = &reader->contents.tensors[i];
    reader->digest = td_digest_add(reader->digest, td_digest_tensor_term(tensor, i));
    reader->size = td_add(reader->size, tensor->size);
  }
  reader->left = reader->progress.total = reader->size;
  reader->progress.done = 0;
  return check_if_ended(reader, error);
}

td_code td_sync_reader_open(td_sync_reader *reader, const td_sync_task *task, td_site *site,
                            const td_sync_version *version, td_error *error) {
  *reader = (td_sync_reader){.site = site,
                             .version = version,
                             .progress = td_progress_start(task->cli, 0),
                             .buffer = td_allocate(NULL, TD_DELTA_BLOCK_SIZE, error)};
  td_code code = reader->buffer
                     ? site->ops->open(site, task->name, version, &reader->contents, error)
                     : TD_RESOURCE_EXHAUSTED;
  return code ? blame(reader, code, error) : start(reader, error);
}

void td_sync_reader_close(td_sync_reader *reader) {
  td_progress_end(&reader->progress);
  reader->site->ops->close(reader->site);
  td_deallocate(NULL, reader->buffer, TD_DELTA_BLOCK_SIZE);
}

td_code td_sync_reader_next(td_sync_reader *reader, td_sync_block *out_block, td_error *error) {
  TD_ASSERT(reader->left > 0);
  const td_view *tensors = reader->contents.tensors;
  for (; reader->offset == tensors[reader->index].size; reader->index++)
    reader->offset = 0;
  size_t index = reader->index;
  size_t size = td_min(tensors[index].size - reader->offset, TD_DELTA_BLOCK_SIZE);
  *out_block = (td_sync_block){index, reader->offset, {reader->buffer, size}};
  td_site *site = reader->site;
  TD_TRY(blame(reader, site->ops->read(site, index, reader->offset, reader->buffer, size, error),
               error));
  td_digest term =
      td_digest_block_term(td_digest_tensor_term(&tensors[index], index),
                           reader->offset / TD_DELTA_BLOCK_SIZE, td_digest_of(out_block->data));
  reader->digest = td_digest_add(reader->digest, term);
  reader->offset += size;
  reader->left -= size;
  td_progress_add(&reader->progress, size);
  return check_if_ended(reader, error);
}

td_code td_sync_reader_rewind(td_sync_reader *reader, td_error *error) {
  td_site *site = reader->site;
  if (site->ops->rewind) TD_TRY(blame(reader, site->ops->rewind(site, error), error));
  return start(reader, error);
}

td_code td_sync_check(const td_sync_task *task, td_site *site, const td_sync_version *version,
                      td_error *error) {
  td_sync_reader reader;
  td_code code = td_sync_reader_open(&reader, task, site, version, error);
  for (td_sync_block block; code == TD_OK && reader.left > 0;)
    code = td_sync_reader_next(&reader, &block, error);
  td_sync_reader_close(&reader);
  return code;
}
