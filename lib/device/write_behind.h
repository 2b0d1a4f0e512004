// Writes one chunk of a large bundle to its device, on a thread of its own, while the next arrives.
#ifndef TD_DEVICE_WRITE_BEHIND_H
#define TD_DEVICE_WRITE_BEHIND_H

#include "codec/decoder.h"
#include "device/device.h"

typedef struct td_write_behind td_write_behind;

// Retains the bundle. Returns NULL if there is no memory to spare, which is no failure.
td_write_behind *td_write_behind_create(td_bundle *bundle, td_allocator *allocator,
                                        size_t capacity);

// Waits for the write under way, and returns its result.
TD_MUST_USE td_code td_write_behind_wait(td_write_behind *self, td_error *error);

// Starts on the stage's bytes, and gives it another buffer. No write may be under way.
void td_write_behind_start(td_write_behind *self, td_stage *stage, uint64_t offset);

// This does not block, even if a write is under way. Accepts NULL.
void td_write_behind_destroy(td_write_behind *self);

#endif
