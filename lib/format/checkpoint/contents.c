#include "format/checkpoint/contents.h"

#include <stdlib.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "format/checkpoint/read.h"
#include "tensor/names.h"
#include "tensor/view.h"

// A piece that is one contiguous range of the whole tensor's bytes.
struct segment {
  uint64_t start;
  uint64_t end;
  size_t piece;
};

struct source {
  td_checkpoint_tensor stored;
  struct segment *segments; // In order, or NULL if the tensor must be assembled in memory.
};

struct td_checkpoint_reader {
  td_checkpoint *checkpoint;
  td_arena arena;
  td_view *views;
  struct source *sources;
  size_t count;
  td_tensor *loaded;
  size_t loaded_index;
};

static int compare_segments(const void *a, const void *b) {
  uint64_t first = ((const struct segment *)a)->end;
  uint64_t second = ((const struct segment *)b)->end;
  return (first > second) - (first < second);
}

static td_code find_segments(struct source *source, const td_region *whole, td_arena *arena,
                             td_error *error) {
  const td_pieces *pieces = &source->stored.pieces;
  size_t item_size = td_dtype_size(pieces->dtype);
  source->segments = NULL;
  if (pieces->dtype == TD_STRING) return TD_OK;
  struct segment *segments = td_arena_allocate(arena, pieces->count, sizeof *segments, error);
  if (!segments) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < pieces->count; i++) {
    td_region_runs runs;
    td_region_run first;
    td_region_runs_init(&runs, &pieces->regions[i], whole);
    if (!td_region_runs_next(&runs, &first) || !runs.is_done) return TD_OK;
    segments[i] = (struct segment){first.to * item_size, (first.to + first.count) * item_size, i};
  }
  qsort(segments, pieces->count, sizeof *segments, compare_segments);
  source->segments = segments;
  return TD_OK;
}

static td_code add_tensor(td_checkpoint_reader *self, const td_row *row, td_error *error) {
  struct source *source = &self->sources[self->count];
  const td_pieces *pieces = &source->stored.pieces;
  if (memchr(row->key.data, 0, row->key.size))
    return td_fail(error, TD_INVALID_ARGUMENT, "its name has a NUL in it");
  TD_TRY(td_checkpoint_describe(self->checkpoint, row, &self->arena, &source->stored, error));
  td_view view = {td_arena_copy(&self->arena, row->key.data, row->key.size, error),
                  pieces->dtype,
                  pieces->regions->rank,
                  pieces->regions->dims,
                  NULL,
                  0};
  if (!view.name) return TD_RESOURCE_EXHAUSTED;
  td_region whole = td_region_whole(&view);
  TD_TRY(td_pieces_check(pieces, &whole, &(td_work_context){0}, error));
  for (size_t i = 0; i < pieces->count; i++)
    view.size = td_add(view.size, td_checkpoint_tensor_size(&source->stored, i));
  TD_TRY(td_view_check(&view, error));
  TD_TRY(td_check_tensor_count(self->count + 1, error));
  self->views[self->count++] = view;
  return find_segments(source, &whole, &self->arena, error);
}

static td_code add_tensors(td_checkpoint_reader *self, const char *prefix, td_error *error) {
  TD_TRY(td_checkpoint_open((td_prefix){NULL, prefix}, &(td_work_context){0}, &self->checkpoint,
                            error));
  const td_checkpoint_index *index = &self->checkpoint->index;
  self->views = td_arena_allocate(&self->arena, index->count, sizeof *self->views, error);
  self->sources = td_arena_allocate(&self->arena, index->count, sizeof *self->sources, error);
  if (!self->views || !self->sources) return TD_RESOURCE_EXHAUSTED;
  for (const td_row *row = index->rows; row < index->rows + index->count; row++) {
    bool is_slice = row->key.data[0] == 0;
    td_code code = is_slice ? TD_OK : add_tensor(self, row, error);
    if (code) return td_wrap(error, code, "tensor %s", td_quote_span(row->key).text);
  }
  return TD_OK;
}

td_code td_checkpoint_reader_open(const char *prefix, td_checkpoint_reader **out_reader,
                                  td_error *error) {
  td_checkpoint_reader *self = td_allocate_zeroed(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  td_code code = add_tensors(self, prefix, error);
  if (code)
    td_checkpoint_reader_close(self);
  else
    *out_reader = self;
  return code;
}

void td_checkpoint_reader_close(td_checkpoint_reader *reader) {
  if (!reader) return;
  td_tensor_release(reader->loaded);
  td_checkpoint_close(reader->checkpoint);
  td_arena_fini(&reader->arena);
  td_deallocate(NULL, reader, sizeof *reader);
}

td_contents td_checkpoint_reader_contents(const td_checkpoint_reader *reader) {
  return (td_contents){.tensors = reader->views, .count = reader->count};
}

static td_code read_segments(const struct source *source, uint64_t offset, uint8_t *data,
                             size_t size, td_error *error) {
  const td_pieces *pieces = &source->stored.pieces;
  uint64_t end = offset + size;
  for (const struct segment *at = source->segments; offset < end; at++) {
    if (at->end <= offset) continue;
    size_t step = td_min(at->end, end) - offset;
    TD_TRY(pieces->read(pieces->source, at->piece, offset - at->start, data, step, error));
    offset += step;
    data += step;
  }
  return TD_OK;
}

static td_code read_loaded(td_checkpoint_reader *self, size_t index, uint64_t offset, void *data,
                           size_t size, td_error *error) {
  if (!self->loaded || self->loaded_index != index) {
    td_tensor *tensor;
    td_region whole = td_region_whole(&self->views[index]);
    td_tensor_release(self->loaded);
    self->loaded = NULL;
    // This memory has no budget, so the data files must confirm the sizes that the index claims.
    TD_TRY(td_checkpoint_tensor_check_files(&self->sources[index].stored, error));
    TD_TRY(td_pieces_assemble(&self->sources[index].stored.pieces, &whole, &(td_work_context){0},
                              &tensor, error));
    self->loaded = tensor;
    self->loaded_index = index;
  }
  td_view view = td_tensor_view(self->loaded);
  if (view.size != self->views[index].size)
    return td_fail(error, TD_DATA_LOSS, "the lengths of its strings are padded");
  memcpy(data, (const char *)view.data + offset, size);
  return TD_OK;
}

td_code td_checkpoint_reader_read(td_checkpoint_reader *reader, size_t index, uint64_t offset,
                                  void *data, size_t size, td_error *error) {
  if (index >= reader->count || td_add(offset, size) > reader->views[index].size)
    return td_fail(error, TD_OUT_OF_RANGE, "there are no such bytes in a tensor %zu", index);
  if (size == 0) return TD_OK;
  const struct source *source = &reader->sources[index];
  td_code code = source->segments ? read_segments(source, offset, data, size, error)
                                  : read_loaded(reader, index, offset, data, size, error);
  code = td_checkpoint_explain(reader->checkpoint, code, error);
  return code ? td_wrap(error, code, "%s", td_tensor_label(reader->views[index].name, index).text)
              : TD_OK;
}
