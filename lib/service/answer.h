// The answer to a FetchRequest, given out a piece at a time so that it needs little memory however
// large the bundle. It holds its version until it is finished. Starts zeroed.
#ifndef TD_SERVICE_ANSWER_H
#define TD_SERVICE_ANSWER_H

#include "device/device.h"
#include "service/selection.h"

// What an answer has besides the description.
typedef enum td_extra { TD_NO_EXTRA, TD_WITH_DATA, TD_WITH_OFFSETS } td_extra;

typedef struct td_answer {
  td_selection selection;
  td_extra extra;
  bool is_described;
  size_t tensors_described;
  size_t metadata_described;
  size_t entry_described; // The bytes of the next entry.
  size_t slices_sent;
  uint64_t slice_sent; // The bytes of the next.
  uint64_t size_sent;
  td_bytes chunk; // For data that is not in memory.
  size_t chunk_size;
} td_answer;

enum { TD_PAGE_ENTRIES = 128 };

// One Reply's worth of description. It points into the bundle and into itself.
typedef struct td_page {
  Tensord__V1__Reply reply;
  Tensord__V1__BundleInfo bundle;
  td_location location;
  Tensord__V1__TensorInfo tensors[TD_PAGE_ENTRIES];
  Tensord__V1__TensorInfo *tensor_pointers[TD_PAGE_ENTRIES];
  Tensord__V1__MetadataEntry metadata[TD_PAGE_ENTRIES];
  Tensord__V1__MetadataEntry *metadata_pointers[TD_PAGE_ENTRIES];
} td_page;

// Takes over `bundle`. Call td_answer_fini even if this fails.
TD_MUST_USE td_code td_answer_begin(td_answer *answer, td_call *call, td_bundle *bundle,
                                    const Tensord__V1__FetchRequest *request, td_extra extra);

// Call this until `is_described`. A metadata entry of more than `longest_entry` bytes is split.
void td_answer_next_page(td_answer *answer, size_t longest_entry, td_page *out_page);

static inline bool td_answer_has_data(const td_answer *answer) {
  return answer->extra == TD_WITH_DATA && answer->size_sent < answer->selection.size;
}

// Whether td_answer_next_data reads from a device, and so may block and fail.
static inline bool td_answer_is_slow(const td_answer *answer) {
  return answer->selection.bundle->storage;
}

// Call this while it has data. The result lasts until the next call.
TD_MUST_USE td_code td_answer_next_data(td_answer *answer, td_span *out_data, td_error *error);

// If that result is a whole tensor in memory, calls td_tensor_pin on it.
uint64_t td_answer_pin_data(const td_answer *answer);

void td_answer_fini(td_answer *answer);

// The fields that a listing shows too.
Tensord__V1__BundleInfo td_bundle_summary(const td_bundle *bundle);

#endif
