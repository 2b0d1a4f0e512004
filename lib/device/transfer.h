// Moving a bundle's data onto a device and off it, whatever its kind. All of this may block.
#ifndef TD_DEVICE_TRANSFER_H
#define TD_DEVICE_TRANSFER_H

#include "codec/decoder.h"
#include "device/placement.h"
#include "device/write_behind.h"

// What is moved at a time. It is a multiple of TD_BLOCK_SIZE.
enum { TD_CHUNK_SIZE = 1 << 20 };

// Less, once half of the pool is in use: there may be hundreds of transfers, each with its own.
size_t td_chunk_size(td_pool *pool, size_t least);

// A stream on its way to a device that is no CPU. Starts zeroed.
typedef struct td_upload {
  td_bundle *bundle;
  td_stage stage; // Fill this, and flush it whenever it is full and at the end.
  uint64_t flushed;
  td_write_behind *behind; // For a large bundle.
} td_upload;

// Takes over `bundle`, whose tensors have no data. Call td_upload_fini even if this fails.
TD_MUST_USE td_code td_upload_begin(td_upload *upload, td_device *device, td_bundle *bundle,
                                    td_error *error);
// Once the whole stream has been flushed, it has all been written.
TD_MUST_USE td_code td_upload_flush(td_upload *upload, td_error *error);

// Releases the bundle. This does not block.
void td_upload_fini(td_upload *upload);

// Makes a copy on `device`, which has no version yet. From one CPU to another the data is shared.
TD_MUST_USE td_code td_bundle_copy(const td_bundle *source, td_device *device, const char *name,
                                   td_bundle **out_bundle, td_error *error);

// Gives a tensor with its data: on a CPU the bundle's own, and otherwise a copy.
TD_MUST_USE td_code td_bundle_load(const td_bundle *bundle, size_t index, td_allocator *allocator,
                                   td_tensor **out_tensor, td_error *error);

// Fails with TD_DATA_LOSS if the bundle is known to be damaged. This does not block.
TD_MUST_USE td_code td_bundle_check_known(const td_bundle *bundle, td_error *error);

// See the device's `check`.
TD_MUST_USE td_code td_bundle_check(const td_bundle *bundle, bool is_thorough, td_error *error);

#endif
