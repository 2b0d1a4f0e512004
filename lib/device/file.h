// The one back end of SHM and DISK: each bundle is an immutable file. The CPU bundles that a clean
// stop saves are kept the same way.
#ifndef TD_DEVICE_FILE_H
#define TD_DEVICE_FILE_H

#include "device/device.h"
#include "device/folder.h"

typedef struct td_file_options {
  const char *type;
  unsigned index;
  const td_folder *parent;
  const char *folder_name;
  uint64_t limit; // 0 for the size of the file system.
  bool has_checksums;
  bool is_durable; // Whether each change is synced.
} td_file_options;

TD_MUST_USE td_code td_file_device_create(td_device_context *context,
                                          const td_file_options *options, td_device **out_device,
                                          td_error *error);

// Borrows the bundle.
typedef td_code td_bundle_adopter(void *context, td_bundle *bundle, td_error *error);

// Offers every bundle that the folder holds, removing half-written files. A damaged file is set
// aside, and stands as a bundle with no tensors that is marked so.
TD_MUST_USE td_code td_file_device_recover(td_device *device, td_bundle_adopter *adopt,
                                           void *context, td_error *error);

// Marks the bundle as damaged and sets its file aside. `cause` says what is wrong with the file,
// and becomes the whole report.
td_code td_file_condemn(const td_bundle *bundle, td_error *cause);

// Durably removes the files of the sound bundles, which must all have been released.
TD_MUST_USE td_code td_file_device_clear(td_device *device, td_error *error);

// Makes every change so far survive a power cut, on a device that is not durable.
TD_MUST_USE td_code td_file_device_sync(td_device *device, td_error *error);

#endif
