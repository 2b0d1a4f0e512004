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

// Parses a tensor's entry into every member of `view` except its name. The shape is stored in
// `dims`.
TD_MUST_USE td_code td_safetensors_parse_entry(json_t *entry, td_view *view,
                                               int64_t dims[TD_MAX_RANK], uint64_t *out_offset,
                                               td_error *error);

// Returns whether an entry can give the view's dtype and shape, with its data as it is.
bool td_safetensors_holds_as_is(const td_view *view);

// The format must have the view's dtype. Returns NULL for lack of memory.
json_t *td_safetensors_entry(const td_view *view, uint64_t offset);

// Lays tensors out in order of falling item size. That aligns every tensor, even though the format
// allows no gaps.
void td_safetensors_lay_out(const td_view *tensors, size_t count, uint64_t *out_offsets);

// `header` holds 8 spare bytes and then the JSON. This function pads the JSON with spaces, and
// writes its length into the spare bytes.
TD_MUST_USE td_code td_safetensors_close_header(td_bytes *header, size_t alignment,
                                                td_error *error);

#endif
