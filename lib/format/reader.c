#include "format/reader.h"

#include <string.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "codec/schema.h"
#include "format/npy/npy.h"
#include "format/npy/npz.h"
#include "format/pb.h"
#include "format/safetensors/safetensors.h"
#include "tensor/content.h"
#include "tensor/names.h"

static bool starts_with(const td_input *input, const char *magic) {
  return input->prefix_size >= strlen(magic) && memcmp(input->prefix, magic, strlen(magic)) == 0;
}

// A TensorProto has no magic number. One whose fields are in an unusual order may start as another
// message does, so whatever starts with a dtype is read before its signature counts.
static td_code load_unmarked(td_reader *reader, td_error *error) {
  const td_input *input = &reader->input;
  td_foreign kind = td_recognize((td_span){input->prefix, input->prefix_size});
  if (input->prefix[0] != (TD_TENSOR_DTYPE << 3 | TD_WIRE_VARINT))
    TD_TRY(td_refuse_foreign(kind, error));
  td_code code = td_pb_load(reader, error);
  return code && kind ? td_refuse_foreign(kind, error) : code;
}

static td_code load(td_reader *reader, int fd, td_error *error) {
  td_input *input = &reader->input;
  TD_TRY(td_input_init(input, fd, error));
  if (input->prefix_size == 0) return td_fail(error, TD_INVALID_ARGUMENT, "the file is empty");
  if (starts_with(input, TD_NPY_MAGIC)) return td_npy_load(reader, error);
  if (starts_with(input, "PK\3\4") || starts_with(input, "PK\5\6"))
    return td_npz_load(reader, error);
  if (td_safetensors_sniff(input)) return td_safetensors_load(reader, error);
  return load_unmarked(reader, error);
}

td_code td_reader_open(int fd, td_reader **out_reader, td_error *error) {
  td_reader *reader = td_allocate_zeroed(NULL, sizeof *reader, error);
  if (!reader) return TD_RESOURCE_EXHAUSTED;
  td_code code = load(reader, fd, error);
  if (code)
    td_reader_close(reader);
  else
    *out_reader = reader;
  return code;
}

void td_reader_close(td_reader *reader) {
  if (!reader) return;
  td_npz_close(reader->archive);
  td_tensor_release(reader->decoded);
  td_pool_destroy(reader->pool);
  td_arena_fini(&reader->arena);
  td_input_fini(&reader->scratch);
  td_input_fini(&reader->input);
  td_deallocate(NULL, reader, sizeof *reader);
}

td_code td_reader_allocate(td_reader *reader, size_t count, td_error *error) {
  TD_TRY(td_check_tensor_count(count, error));
  reader->tensors = td_arena_allocate(&reader->arena, count, sizeof(td_view), error);
  reader->extents = td_arena_allocate(&reader->arena, count, sizeof(td_extent), error);
  if (!reader->tensors || !reader->extents) return TD_RESOURCE_EXHAUSTED;
  memset(reader->tensors, 0, count * sizeof(td_view));
  memset(reader->extents, 0, count * sizeof(td_extent));
  reader->count = count;
  return TD_OK;
}

td_code td_reader_keep(td_reader *reader, td_view *view, td_error *error) {
  const char *name = view->name ? view->name : "";
  view->name = td_arena_copy(&reader->arena, name, strlen(name), error);
  view->dims = td_arena_copy(&reader->arena, view->dims, view->rank * sizeof *view->dims, error);
  return view->name && view->dims ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

td_contents td_reader_contents(const td_reader *reader) {
  return (td_contents){reader->tensors, reader->count, reader->metadata, reader->metadata_count};
}

td_code td_reader_read(td_reader *reader, size_t index, uint64_t offset, void *data, size_t size,
                       td_error *error) {
  if (index >= reader->count || td_add(offset, size) > reader->tensors[index].size)
    return td_fail(error, TD_OUT_OF_RANGE, "the file has no such bytes in a tensor %zu", index);
  if (size == 0) return TD_OK;
  if (reader->decoded) {
    memcpy(data, (const char *)td_tensor_view(reader->decoded).data + offset, size);
    return TD_OK;
  }
  td_extent extent = reader->extents[index];
  TD_TRY(extent.input ? td_input_read(extent.input, extent.offset + offset, data, size, error)
                      : td_npz_read(reader, index, offset, data, size, error));
  if (reader->tensors[index].dtype == TD_BOOL) td_bools_normalize(data, size);
  return TD_OK;
}

td_code td_reader_map(td_reader *reader, size_t index, const void **out_data, td_error *error) {
  td_extent extent = reader->extents[index];
  *out_data = reader->decoded ? td_tensor_view(reader->decoded).data : NULL;
  if (reader->decoded || !extent.input || !extent.input->is_seekable) return TD_OK;
  if (reader->tensors[index].dtype == TD_BOOL) return TD_OK;
  TD_TRY(td_input_require(extent.input, td_add(extent.offset, reader->tensors[index].size), error));
  const uint8_t *start;
  TD_TRY(td_input_map(extent.input, &start, error));
  *out_data = start + extent.offset;
  return TD_OK;
}
