#include "format/checkpoint/read.h"

#include <inttypes.h>

#include "base/file.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "format/checkpoint/crc32c.h"
#include "format/checkpoint/files.h"
#include "format/foreign.h"
#include "tensor/content.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

td_code td_checkpoint_open(td_prefix prefix, const td_work_context *work,
                           td_checkpoint **out_checkpoint, td_error *error) {
  td_checkpoint *self = td_allocate(work->allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self =
      (td_checkpoint){prefix, *work, .arena.allocator = work->allocator, .index_fd = -1, .fd = -1};
  td_code code =
      td_checkpoint_index_read(prefix, &self->arena, &self->index, &self->index_fd, error);
  if (code)
    td_checkpoint_close(self);
  else
    *out_checkpoint = self;
  return code;
}

void td_checkpoint_close(td_checkpoint *checkpoint) {
  if (!checkpoint) return;
  td_close(checkpoint->index_fd);
  td_close(checkpoint->fd);
  td_arena_fini(&checkpoint->arena);
  td_deallocate(checkpoint->work.allocator, checkpoint, sizeof *checkpoint);
}

td_code td_checkpoint_explain(const td_checkpoint *checkpoint, td_code code, td_error *error) {
  if (code != TD_DATA_LOSS) return code;
  if (!td_checkpoint_index_is_replaced(checkpoint->prefix, checkpoint->index_fd))
    return td_blame_lfs_pointer(checkpoint->fd, code, error);
  return td_fail(error, TD_ABORTED, "the checkpoint was replaced while it was read; try again");
}

// Data

static td_code open_file(td_checkpoint *self, const td_checkpoint_entry *entry, td_error *error) {
  if (self->fd < 0 || self->file != entry->file) {
    td_close(self->fd);
    self->fd = -1;
    self->file = entry->file;
    TD_TRY(td_data_open(self->prefix, self->file, self->index.file_count, &self->fd,
                        &self->file_size, error));
  }
  return td_checkpoint_entry_check_fits(entry, self->file_size, error);
}

static td_code read_exactly(td_checkpoint *self, const td_checkpoint_entry *entry, uint64_t offset,
                            void *data, size_t size, td_error *error) {
  size_t done;
  TD_TRY(td_work_context_check(&self->work, error));
  TD_TRY(open_file(self, entry, error));
  TD_TRY(td_read_fully(self->fd, entry->offset + offset, data, size, &done, error));
  return done == size ? TD_OK
                      : td_checkpoint_entry_check_fits(entry, entry->offset + offset + done, error);
}

static td_code fail_checksum(const td_checkpoint_entry *entry, td_error *error) {
  return td_fail(error, TD_DATA_LOSS,
                 "its data, at byte %" PRIu64 " of data file %" PRIu64 ", fails its checksum",
                 entry->offset, entry->file);
}

static td_code read_next(td_checkpoint *self, const td_checkpoint_entry *entry, void *data,
                         size_t size, td_error *error) {
  TD_TRY(read_exactly(self, entry, self->summed, data, size, error));
  self->crc = td_crc32c(self->crc, data, size);
  self->summed += size;
  bool is_bad = self->summed == entry->size && td_crc32c_mask(self->crc) != entry->masked_crc;
  return is_bad ? fail_checksum(entry, error) : TD_OK;
}

// The read that reaches the end of a piece fails if the piece's checksum is wrong.
static td_code read_numbers(void *source, size_t piece, uint64_t offset, void *data, size_t size,
                            td_error *error) {
  td_checkpoint *self = ((td_checkpoint_tensor *)source)->checkpoint;
  const td_checkpoint_entry *entry = &((td_checkpoint_tensor *)source)->entries[piece];
  if (self->summed_key != entry->key.data || offset < self->summed) self->summed = self->crc = 0;
  self->summed_key = entry->key.data;
  while (self->summed < offset) {
    if (!self->gap) self->gap = td_arena_allocate(&self->arena, TD_WORK_STEP_SIZE, 1, error);
    if (!self->gap) return TD_RESOURCE_EXHAUSTED;
    TD_TRY(
        read_next(self, entry, self->gap, td_min(offset - self->summed, TD_WORK_STEP_SIZE), error));
  }
  TD_TRY(read_next(self, entry, data, size, error));
  if (entry->dtype == TD_BOOL) td_bools_normalize(data, size);
  return TD_OK;
}

// The first read fetches the lengths, which tell where the text belongs.
static td_code read_strings(td_checkpoint *self, const td_checkpoint_entry *entry,
                            const td_view *view, td_error *error) {
  TD_TRY(read_exactly(self, entry, 0, (void *)view->data, view->size, error));
  if (td_content_check_all(view, NULL)) return fail_checksum(entry, error);
  td_string_parts parts = td_string_parts_of(view);
  uint32_t between;
  TD_TRY(read_exactly(self, entry, parts.lengths.size, &between, sizeof between, error));
  TD_TRY(read_exactly(self, entry, entry->size - parts.text.size, (void *)parts.text.data,
                      parts.text.size, error));
  uint32_t crc = td_crc32c_mask(td_crc32c(parts.crc, parts.text.data, parts.text.size));
  return between == parts.between && crc == entry->masked_crc ? TD_OK : fail_checksum(entry, error);
}

static td_code load_strings(void *source, size_t piece, td_tensor **out_tensor, td_error *error) {
  const td_checkpoint_tensor *stored = source;
  td_allocator *allocator = stored->checkpoint->work.allocator;
  int64_t dims[TD_MAX_RANK];
  td_view view = td_region_layout(&stored->pieces.regions[piece], TD_STRING, dims);
  view.size = td_checkpoint_tensor_size(stored, piece);
  if (view.size == 0) return td_tensor_adopt(allocator, &view, NULL, out_tensor, error);
  void *data = td_data_allocate(allocator, view.size, error);
  if (!data) return TD_RESOURCE_EXHAUSTED;
  view.data = data;
  td_code code = read_strings(stored->checkpoint, &stored->entries[piece], &view, error);
  if (code == TD_OK) return td_tensor_adopt(allocator, &view, data, out_tensor, error);
  td_data_deallocate(allocator, data, view.size);
  return code;
}

// Tensors

uint64_t td_checkpoint_tensor_size(const td_checkpoint_tensor *stored, size_t piece) {
  uint64_t size = stored->entries[piece].size;
  return stored->pieces.dtype == TD_STRING ? size - td_min(size, sizeof(uint32_t)) : size;
}

td_code td_checkpoint_tensor_check_files(const td_checkpoint_tensor *stored, td_error *error) {
  for (size_t i = 0; i < stored->pieces.count; i++) {
    if (stored->entries[i].size > 0)
      TD_TRY(open_file(stored->checkpoint, &stored->entries[i], error));
  }
  return TD_OK;
}

static td_code find_slice(const td_checkpoint_index *index, td_span name, const td_region *region,
                          td_arena *arena, td_checkpoint_entry *out_entry, td_error *error) {
  td_span key;
  TD_TRY(td_slice_key(name, region, arena, &key, error));
  const td_row *row = td_table_find(index->rows, index->count, key);
  if (row) return td_checkpoint_entry_decode(index, row, out_entry, error);
  return td_fail(error, TD_DATA_LOSS, "the index lists the slice %s, but has no entry for it",
                 td_region_text(region).text);
}

static td_code check_piece(const td_checkpoint_tensor *stored, size_t piece, td_error *error) {
  const td_checkpoint_entry *entry = &stored->entries[piece];
  int64_t dims[TD_MAX_RANK];
  td_view layout = td_region_layout(&stored->pieces.regions[piece], stored->pieces.dtype, dims);
  layout.size = td_checkpoint_tensor_size(stored, piece);
  if (entry->dtype == layout.dtype && entry->slice_count == 0 && !td_view_check(&layout, NULL))
    return TD_OK;
  return td_fail(error, TD_DATA_LOSS, "its entry in the index does not fit %s",
                 td_view_type_text(&layout).text);
}

td_code td_checkpoint_describe(td_checkpoint *checkpoint, const td_row *row, td_arena *arena,
                               td_checkpoint_tensor *out_stored, td_error *error) {
  td_checkpoint_entry whole;
  td_region *regions;
  TD_TRY(td_checkpoint_entry_decode(&checkpoint->index, row, &whole, error));
  TD_TRY(td_dtype_check(whole.dtype, error));
  TD_TRY(td_checkpoint_entry_regions(&whole, arena, &regions, error));
  size_t count = td_max(whole.slice_count, 1);
  td_checkpoint_entry *entries = td_arena_allocate(arena, count, sizeof *entries, error);
  if (!entries) return TD_RESOURCE_EXHAUSTED;
  *out_stored = (td_checkpoint_tensor){
      checkpoint, {whole.dtype, regions, count, out_stored, load_strings, read_numbers}, entries};
  for (size_t i = 0; i < count; i++) {
    entries[i] = whole;
    if (whole.slice_count > 0)
      TD_TRY(find_slice(&checkpoint->index, row->key, &regions[i], arena, &entries[i], error));
    TD_TRY(check_piece(out_stored, i, error));
  }
  return TD_OK;
}

static td_code load_stored(const td_checkpoint_tensor *stored, td_dtype dtype,
                           const td_region *wanted, td_tensor **out_tensor, td_error *error) {
  td_region whole = {stored->pieces.regions->rank, stored->pieces.regions->dims, NULL};
  TD_TRY(td_dtype_check(dtype, error));
  if (stored->pieces.dtype != dtype)
    return td_fail(error, TD_INVALID_ARGUMENT, "it is %s, not %s",
                   td_dtype_name(stored->pieces.dtype), td_dtype_name(dtype));
  return td_pieces_assemble(&stored->pieces, wanted ? wanted : &whole, &stored->checkpoint->work,
                            out_tensor, error);
}

td_code td_checkpoint_load(td_checkpoint *checkpoint, td_span name, td_dtype dtype,
                           const td_region *wanted, td_tensor **out_tensor, td_error *error) {
  const td_row *row = td_table_find(checkpoint->index.rows, checkpoint->index.count, name);
  if (!row) return td_fail(error, TD_NOT_FOUND, "the checkpoint has no such key");
  td_arena arena = {.allocator = checkpoint->work.allocator};
  td_checkpoint_tensor stored;
  td_code code = td_checkpoint_describe(checkpoint, row, &arena, &stored, error);
  if (code == TD_OK) code = load_stored(&stored, dtype, wanted, out_tensor, error);
  td_arena_fini(&arena);
  return td_checkpoint_explain(checkpoint, code, error);
}
