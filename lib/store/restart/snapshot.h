// The one file that holds all CPU bundles between a clean stop and the next start.
// docs/storage.md specifies it.
#ifndef TD_STORE_RESTART_SNAPSHOT_H
#define TD_STORE_RESTART_SNAPSHOT_H

#include "base/bytes.h"
#include "base/hash.h"
#include "format/buffered.h"
#include "tensor/bundle.h"

// The earlier formats have the same layout, with no marks. Format 2 has 0 for each `older` too.
enum { TD_FIRST_SNAPSHOT_FORMAT = 2, TD_SNAPSHOT_FORMAT = 4 };

enum { TD_SNAPSHOT_EVICTABLE = 1, TD_SNAPSHOT_ITEM = 2 };

// These three are the file's own layout. Every number is little-endian, as the machine's are.

typedef struct td_snapshot_header {
  uint64_t checksum; // Of the rest of this header.
  uint64_t format;
  uint64_t bundle_count;
} td_snapshot_header;

// The start of a bundle's record. Its description goes on with the tensors, and then the texts.
typedef struct td_snapshot_record {
  uint64_t offset;   // The record's own offset, by which a reader finds it after damage.
  uint64_t checksum; // Of the rest of the description.
  uint64_t description_size;
  uint64_t size;
  uint64_t version;
  uint64_t expires;
  uint32_t cpu;
  uint16_t older; // How many versions its name keeps besides the current one.
  uint16_t marks; // TD_SNAPSHOT_EVICTABLE, or TD_SNAPSHOT_ITEM, or 0.
  uint32_t tensor_count;
  uint32_t metadata_count;
} td_snapshot_record;

// A tensor in a description. Its dimensions follow it.
typedef struct td_snapshot_tensor {
  uint16_t dtype;
  uint16_t is_shared; // Other tensors may have the same offset, and then are the same tensor.
  uint32_t rank;
  uint64_t offset; // Of the data, in the file.
  uint64_t size;
  uint64_t checksum;
} td_snapshot_tensor;

static inline uint64_t td_snapshot_header_checksum(const td_snapshot_header *header) {
  return td_hash(&header->format, sizeof *header - sizeof header->checksum, 0);
}

static inline uint64_t td_snapshot_record_checksum(const td_snapshot_record *record) {
  return td_hash(&record->description_size,
                 record->description_size - offsetof(td_snapshot_record, description_size), 0);
}

// Writing

// The most that a bundle's record takes.
uint64_t td_snapshot_size_of(const td_bundle *bundle);

typedef struct td_snapshot_writer {
  uint64_t bundle_count;
  void *shared; // A tsearch tree of the tensors that have other holders, with their offsets.
  td_bytes description;
  td_buffered_writer output;
} td_snapshot_writer;

// The writer borrows `fd`, and writes from the file's start.
void td_snapshot_writer_init(td_snapshot_writer *writer, int fd);
void td_snapshot_writer_fini(td_snapshot_writer *writer);

// The bundle's tensors must have their data in memory.
TD_MUST_USE td_code td_snapshot_write(td_snapshot_writer *writer, const td_bundle *bundle,
                                      unsigned cpu, td_error *error);

// Writes the header, and cuts off whatever the file has beyond the last record.
TD_MUST_USE td_code td_snapshot_finish(td_snapshot_writer *writer, td_error *error);

// Reading

// The visitor borrows the bundle, which has its version and expiry. `damage` is NULL for a sound
// bundle. Otherwise it says what is wrong with the data, and the bundle has only some of its
// tensors.
typedef td_code td_snapshot_visitor(void *context, td_bundle *bundle, uint64_t cpu,
                                    const td_error *damage, td_error *error);

// Shows the visitor each bundle whose description is sound, and sets `out_is_whole` to whether
// those were all. Fails with TD_UNIMPLEMENTED for a format from a later release.
TD_MUST_USE td_code td_snapshot_read(int fd, td_allocator *allocator, td_snapshot_visitor *visit,
                                     void *context, bool *out_is_whole, td_error *error);

#endif
