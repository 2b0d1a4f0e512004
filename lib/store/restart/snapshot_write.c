#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "store/restart/snapshot.h"
#include "tensor/tensor.h"

// A tensor that several bundles may hold, and where its data has been put.
struct shared {
  td_tensor *tensor; // Retained, so that no other can get its address.
  uint64_t offset;
  uint64_t checksum;
};

static uint64_t padded(uint64_t size) {
  return td_round_up(size, sizeof(uint64_t));
}

static uint64_t description_size(const td_bundle *bundle) {
  uint64_t size = sizeof(td_snapshot_record) + td_bundle_texts(bundle).size;
  if (td_bundle_is_followed(bundle)) size += strlen(td_bundle_origin_device(bundle)) + 1;
  for (size_t i = 0; i < bundle->count; i++)
    size += sizeof(td_snapshot_tensor) + td_bundle_view(bundle, i).rank * sizeof(int64_t);
  return padded(size);
}

uint64_t td_snapshot_size_of(const td_bundle *bundle) {
  return description_size(bundle) + padded(bundle->size);
}

void td_snapshot_writer_init(td_snapshot_writer *writer, int fd) {
  *writer = (td_snapshot_writer){.output = {.fd = fd,
                                            .offset = sizeof(td_snapshot_header),
                                            .total = sizeof(td_snapshot_header)}};
}

static void forget_shared(void *entry) {
  td_tensor_release(((struct shared *)entry)->tensor);
  td_deallocate(NULL, entry, sizeof(struct shared));
}

void td_snapshot_writer_fini(td_snapshot_writer *writer) {
  tdestroy(writer->shared, forget_shared);
  td_bytes_fini(&writer->description);
}

static int compare_shared(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)((const struct shared *)left)->tensor;
  uintptr_t b = (uintptr_t)((const struct shared *)right)->tensor;
  return (a > b) - (a < b);
}

// With no memory to remember the tensor, its next holder writes the data again.
static void remember_shared(td_snapshot_writer *writer, struct shared placed) {
  struct shared *entry = td_allocate(NULL, sizeof *entry, NULL);
  if (!entry) return;
  *entry = placed;
  td_tensor_retain(entry->tensor);
  if (!tsearch(entry, &writer->shared, compare_shared)) forget_shared(entry);
}

// Gives the tensor's data a place at `inout_end`, unless an earlier holder has given it one.
static td_snapshot_tensor place_tensor(td_snapshot_writer *writer, td_tensor *tensor,
                                       uint64_t *inout_end) {
  td_view view = td_tensor_view(tensor);
  bool is_shared = view.size > 0 && td_tensor_is_shared(tensor);
  struct shared placed = {.tensor = tensor, .offset = *inout_end};
  struct shared **earlier = is_shared ? tfind(&placed, &writer->shared, compare_shared) : NULL;
  if (earlier) {
    placed = **earlier;
  } else {
    placed.checksum = td_hash(view.data, view.size, 0);
    *inout_end += view.size;
    if (is_shared) remember_shared(writer, placed);
  }
  return (td_snapshot_tensor){(uint16_t)view.dtype, is_shared, (uint32_t)view.rank,
                              placed.offset,        view.size, placed.checksum};
}

// `record` has all but its size and its checksum, and is followed by zeroed room for the rest.
static void describe(td_snapshot_writer *writer, const td_bundle *bundle,
                     td_snapshot_record *record) {
  uint64_t end = record->offset + record->description_size;
  void *at = record + 1;
  for (size_t i = 0; i < bundle->count; i++) {
    td_snapshot_tensor entry = place_tensor(writer, bundle->slots[i].tensor, &end);
    at = mempcpy(at, &entry, sizeof entry);
    at = mempcpy(at, td_bundle_view(bundle, i).dims, entry.rank * sizeof(int64_t));
  }
  td_span texts = td_bundle_texts(bundle);
  at = mempcpy(at, texts.data, texts.size);
  memcpy(at, td_bundle_origin_device(bundle), strlen(td_bundle_origin_device(bundle)));
  record->size = padded(end) - record->offset;
  record->checksum = td_snapshot_record_checksum(record);
}

static td_code write_data(td_buffered_writer *output, const td_bundle *bundle,
                          const td_snapshot_record *record, td_error *error) {
  const td_snapshot_tensor *entry = (const void *)(record + 1);
  for (size_t i = 0; i < bundle->count; i++) {
    if (entry->size > 0 && entry->offset == output->total)
      TD_TRY(td_buffered_write(output, td_bundle_view(bundle, i).data, entry->size, error));
    entry = (const void *)((const int64_t *)(entry + 1) + entry->rank);
  }
  return td_buffered_write(output, &(uint64_t){0}, padded(output->total) - output->total, error);
}

td_code td_snapshot_write(td_snapshot_writer *writer, const td_bundle *bundle, unsigned cpu,
                          td_error *error) {
  size_t size = description_size(bundle);
  bool is_item = td_bundle_is_item(bundle);
  TD_TRY(td_bytes_reserve(&writer->description, size, error));
  td_snapshot_record *record = memset(writer->description.data, 0, size);
  *record = (td_snapshot_record){.offset = writer->output.total,
                                 .description_size = size,
                                 .version = bundle->version,
                                 .expires = bundle->expires,
                                 .cpu = cpu,
                                 .older = is_item ? 0 : (uint16_t)(bundle->keep - 1),
                                 .marks = is_item                ? TD_SNAPSHOT_ITEM
                                          : bundle->is_evictable ? TD_SNAPSHOT_EVICTABLE
                                                                 : 0,
                                 .tensor_count = bundle->count,
                                 .metadata_count = bundle->metadata_count};
  describe(writer, bundle, record);
  writer->bundle_count++;
  TD_TRY(td_buffered_write(&writer->output, record, size, error));
  return write_data(&writer->output, bundle, record, error);
}

td_code td_snapshot_finish(td_snapshot_writer *writer, td_error *error) {
  td_buffered_writer *output = &writer->output;
  td_snapshot_header header = {.format = TD_SNAPSHOT_FORMAT, .bundle_count = writer->bundle_count};
  header.checksum = td_snapshot_header_checksum(&header);
  TD_TRY(td_buffered_writer_flush(output, error));
  TD_TRY(td_write_fully(output->fd, 0, &header, sizeof header, error));
  if (ftruncate(output->fd, (off_t)output->total) == 0) return TD_OK;
  return td_fail_errno(error, errno, "cannot truncate");
}
