// The header of a bundle's file on SHM, on DISK or in a backup: safetensors, with tensord's own
// facts in its metadata. docs/storage.md specifies it.
#ifndef TD_FORMAT_SAFETENSORS_STORED_H
#define TD_FORMAT_SAFETENSORS_STORED_H

#include "base/bytes.h"
#include "base/memory/arena.h"
#include "tensor/bundle.h"

// Each checksum covers this much of the tensors' data, taken in the bundle's order.
enum { TD_BLOCK_SIZE = 256 << 10 };

// Every version of the format starts its header with this text.
#define TD_STORED_OPENING "{\"__metadata__\":{\"tensord.checksum\":\""
#define TD_STORED_PREFIX "tensord."
#define TD_STORED_USER_PREFIX "tensord.user."

enum {
  TD_STORED_CHECKSUM_OFFSET = 8 + sizeof TD_STORED_OPENING - 1,
  TD_CHECKSUM_DIGITS = 16,
};

static inline size_t td_block_count(uint64_t size) {
  return (size + TD_BLOCK_SIZE - 1) / TD_BLOCK_SIZE;
}

// Makes the header at its final size, and gives each tensor's offset from the end of the header.
TD_MUST_USE td_code td_stored_draft(const td_bundle *bundle, size_t checksum_count,
                                    td_bytes *header, uint64_t *out_offsets, td_error *error);

// Fills in what the commit has set in the bundle, and the checksums.
void td_stored_seal(td_bytes *header, const td_bundle *bundle, const uint64_t *checksums,
                    size_t checksum_count);

// Returns whether the header, which starts with its length, matches a checksum of its own.
bool td_stored_is_sealed(td_bytes *header);

// Reads a file's header, and fails with TD_DATA_LOSS unless it matches its own checksum.
TD_MUST_USE td_code td_stored_read(int fd, uint64_t file_size, td_bytes *header, td_error *error);

typedef struct td_stored {
  // The bundle has its version and expiry. The caller releases the bundle, even after a failure.
  td_bundle *bundle;
  uint64_t *offsets; // `offsets` and `checksums` are in the arena.
  uint64_t *checksums;
  size_t checksum_count; // 0, or one for each block.
  bool is_format_1;
} td_stored;

// `name` is NULL, or replaces the name that the header has. Fails with TD_DATA_LOSS, or with
// TD_UNIMPLEMENTED for a format from a later release.
TD_MUST_USE td_code td_stored_parse(const td_bytes *header, const char *name,
                                    td_allocator *allocator, td_arena *arena, td_stored *out_stored,
                                    td_error *error);

#endif
