#include "format/safetensors/header.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "tensor/dtype.h"
#include "tensor/view.h"

// A file's shape counts both values of a pair, so it needs a last dimension to double.
bool td_safetensors_holds_as_is(const td_view *view) {
  const td_dtype_info *info = td_dtype_info_of(view->dtype);
  if (td_dtype_of_pair(view->dtype))
    return view->rank > 0 && view->dims[view->rank - 1] <= INT64_MAX / 2;
  return info->safetensors && !info->bits;
}

bool td_safetensors_holds_packed(const td_view *view) {
  const td_dtype_info *info = td_dtype_info_of(view->dtype);
  return info->safetensors && info->bits && view->size % 8 * info->bits % 8 == 0;
}

uint64_t td_safetensors_size(const td_view *view) {
  if (!td_safetensors_holds_packed(view)) return view->size;
  unsigned bits = td_dtype_info_of(view->dtype)->bits;
  return view->size / 8 * bits + view->size % 8 * bits / 8;
}

static td_code parse_dtype(const char *name, td_dtype *out_dtype, td_error *error) {
  for (*out_dtype = 0; *out_dtype < (td_dtype)TD_DTYPE_END; ++*out_dtype) {
    const td_dtype_info *info = td_dtype_info_of(*out_dtype);
    if (info && info->safetensors && strcmp(info->safetensors, name) == 0) return TD_OK;
  }
  return td_fail(error, TD_INVALID_ARGUMENT, "dtype %s is not supported", td_quote(name).text);
}

static json_int_t offset_at(const json_t *offsets, size_t index) {
  const json_t *offset = json_array_get(offsets, index);
  return json_array_size(offsets) == 2 && json_is_integer(offset) ? json_integer_value(offset) : -1;
}

td_code td_safetensors_parse_shape(const json_t *shape, td_view *view, int64_t dims[TD_MAX_RANK],
                                   td_error *error) {
  view->rank = json_array_size(shape);
  view->dims = dims;
  for (size_t i = 0; i < td_min(view->rank, TD_MAX_RANK); i++) {
    json_t *dim = json_array_get(shape, i);
    if (!json_is_integer(dim))
      return td_fail(error, TD_INVALID_ARGUMENT, "its shape is not made of whole numbers");
    dims[i] = json_integer_value(dim);
  }
  return TD_OK;
}

// On entry the view has the size of the packed values. Rows of FP4 that fill whole bytes stay
// packed, as pairs, which is how PyTorch has them. Other values get a byte each.
static td_code measure_packed(td_view *view, int64_t *dims, td_error *error) {
  uint64_t packed_size = view->size;
  TD_TRY(td_view_measure(view, &(uint64_t){0}, &view->size, error));
  if (!td_safetensors_holds_packed(view) || td_safetensors_size(view) != packed_size)
    return td_fail(error, TD_INVALID_ARGUMENT, "%s does not pack into exactly %" PRIu64 " bytes",
                   td_view_type_text(view).text, packed_size);
  if (view->dtype == TD_FLOAT4_E2M1FN && dims[view->rank - 1] % 2 == 0) {
    view->dtype = TD_FLOAT4_E2M1FN_X2;
    view->size = packed_size;
    dims[view->rank - 1] /= 2;
  }
  return TD_OK;
}

// Avoids json_unpack, which allocates: its failure for lack of memory would look like a bad entry.
td_code td_safetensors_parse_entry(json_t *entry, td_view *view, int64_t dims[TD_MAX_RANK],
                                   uint64_t *out_offset, td_error *error) {
  const char *dtype = json_string_value(json_object_get(entry, "dtype"));
  json_t *shape = json_object_get(entry, "shape");
  const json_t *offsets = json_object_get(entry, "data_offsets");
  json_int_t begin = offset_at(offsets, 0);
  json_int_t end = offset_at(offsets, 1);
  if (!dtype || !json_is_array(shape) || begin < 0 || end < begin)
    return td_fail(error, TD_INVALID_ARGUMENT, "it needs a dtype, a shape and two data_offsets");

  *out_offset = (uint64_t)begin;
  view->size = (uint64_t)(end - begin);
  TD_TRY(td_safetensors_parse_shape(shape, view, dims, error));
  TD_TRY(parse_dtype(dtype, &view->dtype, error));
  return td_dtype_info_of(view->dtype)->bits ? measure_packed(view, dims, error)
                                             : td_view_check(view, error);
}

void td_safetensors_lay_out(const td_view *tensors, size_t count, uint64_t *out_offsets) {
  uint64_t end = 0;
  for (size_t item_size = td_dtype_size(TD_COMPLEX128); item_size > 0; item_size /= 2) {
    for (size_t i = 0; i < count; i++) {
      if (td_max(td_dtype_size(tensors[i].dtype), 1) != item_size) continue;
      out_offsets[i] = end;
      end += tensors[i].size;
    }
  }
}

json_t *td_safetensors_shape(const td_view *view) {
  json_t *shape = json_array();
  for (size_t i = 0; i < view->rank; i++) {
    if (json_array_append_new(shape, json_integer(view->dims[i])) == 0) continue;
    json_decref(shape);
    return NULL;
  }
  return shape;
}

json_t *td_safetensors_entry(const td_view *view, uint64_t offset) {
  json_t *shape = td_safetensors_shape(view);
  if (td_dtype_of_pair(view->dtype))
    json_integer_set(json_array_get(shape, view->rank - 1), 2 * view->dims[view->rank - 1]);
  return json_pack("{s:s, s:o, s:[II]}", "dtype", td_dtype_info_of(view->dtype)->safetensors,
                   "shape", shape, "data_offsets", (json_int_t)offset,
                   (json_int_t)offset + (json_int_t)td_safetensors_size(view));
}

td_code td_safetensors_close_header(td_bytes *header, size_t alignment, td_error *error) {
  size_t padding = td_round_up(header->size, alignment) - header->size;
  TD_TRY(td_bytes_reserve(header, padding, error));
  memset(header->data + header->size, ' ', padding);
  header->size += padding;
  uint64_t size = header->size - sizeof size;
  memcpy(header->data, &size, sizeof size);
  if (size <= TD_SAFETENSORS_MAX_HEADER) return TD_OK;
  return td_fail(error, TD_INVALID_ARGUMENT, "the names need a longer header than safetensors has");
}
