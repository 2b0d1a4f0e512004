// The one back end of SHM and DISK: each bundle is an immutable file.
#ifndef TD_DEVICE_FILE_FILE_H
#define TD_DEVICE_FILE_FILE_H

#include "device/device.h"
#include "device/file/folder.h"

typedef struct td_file_options {
  const char *type;
  unsigned index;
  td_persistence persistence;
  td_folder *parent;
  const char *folder_name;
  // A `limit` of 0 means `default_limit`, or the size of the file system if that is less.
  uint64_t limit;
  uint64_t default_limit;
  bool is_mendable; // Whether `parent` is this device's alone, and is made again if it is removed.
  bool has_checksums;
  bool is_durable; // Whether each change is synced.
} td_file_options;

TD_MUST_USE td_code td_file_device_create(td_device_context *context,
                                          const td_file_options *options, td_device **out_device,
                                          td_error *error);

// Receives a bundle that was found at start-up, and only borrows it.
typedef td_code td_bundle_adopter(void *context, td_bundle *bundle, td_error *error);

// Offers every bundle that the folder holds, removing half-written files. A damaged file is set
// aside, and is offered as a bundle that has no tensors and is marked as damaged.
TD_MUST_USE td_code td_file_device_recover(td_device *device, td_bundle_adopter *adopt,
                                           void *context, td_error *error);

// Marks the bundle as damaged and sets its file aside. `cause` says what is wrong with the file,
// and becomes the whole report.
td_code td_file_condemn(const td_bundle *bundle, td_error *cause);

// Fails if the device's folder has been removed, unless it can be made again. Sets
// `out_has_lost_files` to whether it has been made again since the last call.
TD_MUST_USE td_code td_file_device_check_folder(td_device *device, bool *out_has_lost_files,
                                                td_error *error);

// If another process has deleted the bundle's file, marks the bundle as lost and frees its room.
// Returns whether this call was the first to find the loss.
bool td_file_mark_if_gone(const td_bundle *bundle);

// Durably removes the files of the sound bundles, which must all have been released.
TD_MUST_USE td_code td_file_device_clear(td_device *device, td_error *error);

// Gives a file of another folder a second name, among the device's damaged files.
TD_MUST_USE td_code td_file_device_link_damaged(td_device *device, const td_folder *folder,
                                                const char *name, const char *new_name,
                                                td_error *error);

// Implements the device's `room_to_gain`.
uint64_t td_file_room_to_gain(const td_bundle *bundle, size_t versions);

#endif
