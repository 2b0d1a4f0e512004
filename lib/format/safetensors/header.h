// The parts of a safetensors header, for users' files and for the devices' own.
#ifndef TD_FORMAT_SAFETENSORS_HEADER_H
#define TD_FORMAT_SAFETENSORS_HEADER_H

#include "base/bytes.h"
#include "base/error.h"
#include "base/limits.h"
#include "format/json.h"
#include "tensord/view.h"

#define TD_SAFETENSORS_METADATA "__metadata__"

// The safetensors library refuses a longer header.
enum { TD_SAFETENSORS_MAX_HEADER = 100000000 };

// Returns whether an entry can give the view's dtype and shape, with its data as it is.
bool td_safetensors_holds_as_is(const td_view *view);

// Returns whether an entry can give them once the values, which have a byte each, are packed.
bool td_safetensors_holds_packed(const td_view *view);

static inline bool td_safetensors_holds(const td_view *view) {
  return td_safetensors_holds_as_is(view) || td_safetensors_holds_packed(view);
}

// Returns the size of the view's data in a file.
uint64_t td_safetensors_size(const td_view *view);

// Parses an array of dimensions into `dims`, and makes that the view's shape.
TD_MUST_USE td_code td_safetensors_parse_shape(const json_t *shape, td_view *view,
                                               int64_t dims[TD_MAX_RANK], td_error *error);

// Parses a tensor's entry into every member of `view` except its name. The shape is stored in
// `dims`.
TD_MUST_USE td_code td_safetensors_parse_entry(json_t *entry, td_view *view,
                                               int64_t dims[TD_MAX_RANK], uint64_t *out_offset,
                                               td_error *error);

// Both return NULL for lack of memory. The format must hold an entry's view, as it is or packed.
json_t *td_safetensors_shape(const td_view *view);
json_t *td_safetensors_entry(const td_view *view, uint64_t offset);

// Lays tensors out in order of falling item size. That aligns every tensor, even though the format
// allows no gaps.
void td_safetensors_lay_out(const td_view *tensors, size_t count, uint64_t *out_offsets);

// `header` holds 8 spare bytes and then the JSON. This function pads the JSON with spaces, and
// writes its length into the spare bytes.
TD_MUST_USE td_code td_safetensors_close_header(td_bytes *header, size_t alignment,
                                                td_error *error);

#endif
