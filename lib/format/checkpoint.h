// TensorFlow's checkpoints, which it calls tensor bundles. One is the files PREFIX.index and
// PREFIX.data-00000-of-0000N and so on. All of this may block.
#ifndef TD_FORMAT_CHECKPOINT_H
#define TD_FORMAT_CHECKPOINT_H

#include "format/effort.h"
#include "format/region.h"
#include "tensord/tensor.h"

#define TD_CHECKPOINT_SUFFIX ".index"

enum { TD_MAX_DATA_FILES = 1 << 16 };

typedef struct td_prefix {
  const char *root; // See base/confined.h. Only for reading may it be NULL.
  const char *path;
} td_prefix;

// For one thread at a time.
typedef struct td_checkpoint td_checkpoint;

// Reads the index. Fails with TD_NOT_FOUND if there is none, and with TD_DATA_LOSS. The prefix's
// strings must outlive the result.
TD_MUST_USE td_code td_checkpoint_open(td_prefix prefix, const td_effort *effort,
                                       td_checkpoint **out_checkpoint, td_error *error);

// Accepts NULL.
void td_checkpoint_close(td_checkpoint *checkpoint);

// Loads a region of a tensor, or all of it for NULL, however it was split when it was saved. Fails
// with TD_NOT_FOUND for the name, with TD_INVALID_ARGUMENT for the dtype or the region, and with
// TD_DATA_LOSS.
TD_MUST_USE td_code td_checkpoint_load(td_checkpoint *checkpoint, td_span name, td_dtype dtype,
                                       const td_region *wanted, td_tensor **out_tensor,
                                       td_error *error);

// A tensor to save, or a slice of one.
typedef struct td_saved {
  td_span name;
  td_region region;
  td_tensor *tensor; // It has the region's shape.
} td_saved;

// This and the next make the folders that they need. They write under temporary names, sync, and
// then rename, the index last.
TD_MUST_USE td_code td_checkpoint_write(td_prefix prefix, const td_saved *tensors, size_t count,
                                        const td_effort *effort, td_error *error);

typedef struct td_merge {
  td_prefix target;
  const char *const *parts; // Their prefixes, under the same root.
  size_t count;
  bool allows_missing;  // As long as one is there.
  bool removes_folders; // Those of the parts, if that leaves them empty.
} td_merge;

// Makes one checkpoint of several, whose data files it takes. If it cannot, it puts them back.
TD_MUST_USE td_code td_checkpoint_merge(const td_merge *merge, const td_effort *effort,
                                        td_error *error);

#endif
