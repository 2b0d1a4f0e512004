#include "format/safetensors/header.h"

#include <string.h>

#include "base/numbers.h"
#include "tensor/dtype.h"
#include "tensor/view.h"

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
  view->rank = json_array_size(shape);
  view->dims = dims;
  view->size = (uint64_t)(end - begin);
  for (size_t i = 0; i < td_min(view->rank, TD_MAX_RANK); i++) {
    json_t *dim = json_array_get(shape, i);
    if (!json_is_integer(dim))
      return td_fail(error, TD_INVALID_ARGUMENT, "its shape is not made of whole numbers");
    dims[i] = json_integer_value(dim);
  }
  TD_TRY(parse_dtype(dtype, &view->dtype, error));
  return td_view_check(view, error);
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

bool td_safetensors_holds_as_is(const td_view *view) {
  return td_dtype_info_of(view->dtype)->safetensors;
}

json_t *td_safetensors_entry(const td_view *view, uint64_t offset) {
  json_t *shape = json_array();
  for (size_t i = 0; i < view->rank; i++) {
    if (json_array_append_new(shape, json_integer(view->dims[i])) == 0) continue;
    json_decref(shape);
    return NULL;
  }
  return json_pack("{s:s, s:o, s:[II]}", "dtype", td_dtype_info_of(view->dtype)->safetensors,
                   "shape", shape, "data_offsets", (json_int_t)offset,
                   (json_int_t)offset + (json_int_t)view->size);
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
