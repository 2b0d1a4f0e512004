// Safetensors files: the length of a header in 8 bytes, the header in JSON, and the tensors' data
// with no gaps.
//
// What the format cannot say of a tensor is in a note: an object in the tensor's entry, which other
// readers skip. It has only those of these members that are needed:
//
//   "name"            if the tensor has none, or cannot go by its own
//   "dtype", "shape"  if the entry gives others, as when it shows strings as their bytes
//   "index"           the tensor's position, if the data is in another order
#ifndef TD_FORMAT_SAFETENSORS_SAFETENSORS_H
#define TD_FORMAT_SAFETENSORS_SAFETENSORS_H

#include "format/reader.h"
#include "format/safetensors/header.h"
#include "format/writer.h"

#define TD_SAFETENSORS_NOTE "tensord"

// A header's strings may have NULs, and ours may not. So U+FDD0, which Unicode keeps for a
// program's own use, stands for each of them.
#define TD_ESCAPED_NUL "\\u0000"
#define TD_ESCAPED_NUL_STAND_IN "\\uFDD0"
#define TD_NUL_STAND_IN "\xef\xb7\x90"

bool td_safetensors_sniff(const td_input *input);
TD_MUST_USE td_code td_safetensors_load(td_reader *reader, td_error *error);
TD_MUST_USE td_code td_safetensors_write(const td_file_writer *writer, td_error *error);

#endif
