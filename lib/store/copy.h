// Making a bundle out of the data of others. The result has no version yet. All of this may block,
// unless the sources and the target are in memory.
#ifndef TD_STORE_COPY_H
#define TD_STORE_COPY_H

#include "device/device.h"

// A shared file's header has its source's name, so a copy shares a file only if the guard allows
// it. Call this before any copy is made. The context must outlast the store's use.
void td_store_guard_links(td_store *store, td_link_guard *guard, void *context);

// The copy has the source's metadata and expiry. Within a device, and from one CPU to another, the
// data is shared.
TD_MUST_USE td_code td_bundle_copy(const td_bundle *source, td_device *device, const char *name,
                                   td_bundle **out_bundle, td_error *error);

// The result has the tensors and metadata of `base`, but those of `changes` in place of any with
// the same name or key. The other changes follow. Fails with TD_INVALID_ARGUMENT if one has no
// name.
TD_MUST_USE td_code td_bundle_merge(const td_bundle *base, const td_bundle *changes,
                                    td_device *device, td_bundle **out_bundle, td_error *error);

#endif
