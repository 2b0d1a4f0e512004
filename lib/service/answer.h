// The answer to a stat or a fetch, given out a piece at a time so that it needs little memory
// however large the bundle. It holds its version until it is finished. Starts zeroed.
#ifndef TD_SERVICE_ANSWER_H
#define TD_SERVICE_ANSWER_H

#include "service/call.h"

typedef struct td_answer {
  td_bundle *bundle;
  const uint32_t *chosen; // Indexes of tensors, in the call's arena; NULL for all of them.
  size_t count;
  uint64_t size;
  bool wants_data;
  bool is_described;
  size_t tensors_described;
  size_t metadata_described;
  size_t tensors_sent;
} td_answer;

enum { TD_PAGE_ENTRIES = 128 };

// One Reply's worth of description. It points into the bundle and into itself.
typedef struct td_page {
  Tensord__V1__Reply reply;
  Tensord__V1__BundleInfo bundle;
  Tensord__V1__TensorInfo tensors[TD_PAGE_ENTRIES];
  Tensord__V1__TensorInfo *tensor_pointers[TD_PAGE_ENTRIES];
  Tensord__V1__MetadataEntry metadata[TD_PAGE_ENTRIES];
  Tensord__V1__MetadataEntry *metadata_pointers[TD_PAGE_ENTRIES];
} td_page;

// Looks up the bundle and the tensors that `keys` name.
TD_MUST_USE td_code td_answer_begin(td_answer *answer, td_call *call, ProtobufCBinaryData name,
                                    const ProtobufCBinaryData *keys, size_t key_count);

// Call this until `is_described`.
void td_answer_next_page(td_answer *answer, td_page *out_page);

// Then this, until it returns false.
bool td_answer_next_data(td_answer *answer, td_span *out_data);

void td_answer_fini(td_answer *answer);

// The fields that a listing shows too.
Tensord__V1__BundleInfo td_bundle_summary(const td_bundle *bundle);

#endif
