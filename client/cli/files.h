// The files of one send, base or comparison, as one list of tensors.
#ifndef TD_CLI_FILES_H
#define TD_CLI_FILES_H

#include "base/bytes.h"
#include "base/memory/arena.h"
#include "format/input.h"
#include "tensord/format.h"

// Starts zeroed.
typedef struct td_files {
  td_arena arena;
  td_bytes opened;   // An array of the files.
  td_bytes tensors;  // An array of td_view.
  td_bytes origins;  // For each of those, where it comes from.
  td_bytes metadata; // An array of td_metadata.
  bool has_stream;   // A pipe, say, which can be read only once.
  bool has_checkpoint;
  td_input scratch; // Has copies of the tensors that could not be used where they are.
} td_files;

// Opens the files; "-" is standard input, a folder or an index stands for a model's shards, and a
// checkpoint goes by any path that td_find_checkpoint takes.
// Among several, a tensor that has no name is named after its file, or by its index if the file has
// more. A metadata entry whose key an earlier file has with another value gets the key STEM/KEY,
// after its own file.
TD_MUST_USE td_code td_files_open(td_files *files, const char *const *paths, size_t count,
                                  td_error *error);

void td_files_fini(td_files *files);

td_contents td_files_contents(const td_files *files);

// Adds the entry, or replaces the one that has its key. Its text must last as long as `files`.
TD_MUST_USE td_code td_files_set_metadata(td_files *files, td_metadata entry, td_error *error);

// Returns whether a file, a shard or a checkpoint's prefix has been opened by this path.
bool td_files_has_path(const td_files *files, const char *path);

// `is_dropped` has a flag for each tensor.
void td_files_drop_tensors(td_files *files, const bool *is_dropped);

// As td_reader_read.
TD_MUST_USE td_code td_files_read(td_files *files, size_t index, uint64_t offset, void *data,
                                  size_t size, td_error *error);

// Copies what streams hold to a scratch file, so that everything can be read again and in any
// order. Call it before any read.
TD_MUST_USE td_code td_files_make_seekable(td_files *files, td_error *error);

// Sets the `data` of every tensor, until td_files_fini. What cannot be mapped where it is goes to a
// scratch file first. Call it before any read.
TD_MUST_USE td_code td_files_map(td_files *files, td_error *error);

// The name that a path suggests: a folder's own, or a file's without its extension. It is in the
// arena; NULL means TD_RESOURCE_EXHAUSTED.
const char *td_bundle_stem(td_arena *arena, const char *path, td_error *error);

#endif
