// Turning the descriptions in replies into the public structs.
#ifndef TD_CLIENT_INFO_H
#define TD_CLIENT_INFO_H

#include "base/arena.h"
#include "base/bytes.h"
#include "client/lib/fields.h"
#include "client/lib/spare.h"
#include "tensord/client.h"

// A td_bundle_info with the memory behind it. Starts zeroed.
typedef struct td_info {
  td_bundle_info bundle;
  td_arena arena;
  td_view *tensors;
  uint64_t *offsets;
  size_t tensors_read;
  uint64_t stored_size;
  void *mapping; // Of that size, if the bundle is mapped.
  td_bytes metadata;
  td_block block; // If the library holds the tensors' data.
  bool is_out_of_memory;
} td_info;

void td_info_fini(td_info *info);

// Adds one BundleInfo message. Returns false if it is malformed, or for lack of memory.
bool td_info_merge(td_info *info, pb_istream_t *message);

// Closes the connection, and reports whichever of those it was.
TD_MUST_USE td_code td_info_fail(const td_info *info, td_client *client, td_error *error);

// Whether all the tensors have come, each valid, and their sizes add up.
bool td_info_is_whole(const td_info *info);

// Copies a string field into the arena.
bool td_info_read_text(td_info *info, pb_istream_t *bytes, const char **out_text);

#endif
