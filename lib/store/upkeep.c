// The work that keeps a store's figures and folders true while other processes act on its files.
#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "device/file/file.h"
#include "store/internal.h"
#include "store/restart/removals.h"

struct losses {
  const td_device *device;
  uint64_t count;
};

static td_code count_if_gone(void *losses, td_bundle *bundle, td_error *error) {
  (void)error;
  struct losses *self = losses;
  if (bundle->device == self->device) self->count += td_file_mark_if_gone(bundle);
  return TD_OK;
}

static td_code maintain_files(td_store *store, td_device *device, td_error *error) {
  if (!device) return TD_OK;
  device->ops->reclaim(device, false);
  bool has_lost_files;
  td_code code = td_file_device_check_folder(device, &has_lost_files, error);
  if (!has_lost_files) return code;
  struct losses losses = {.device = device};
  TD_TRY(td_store_visit(store, count_if_gone, &losses, error));
  td_error notice;
  td_error_set(&notice,
               "something else removed the folder of %s, as logind does at logout unless the user "
               "lingers; bundles lost: %" PRIu64,
               device->short_name, losses.count);
  if (code == TD_OK || losses.count > 0) td_store_notice(store, &notice);
  return code;
}

td_code td_store_maintain(td_store *store, td_error *error) {
  td_draft_table_sweep(store, true);
  td_saving_trim(store);
  td_code shm = maintain_files(store, store->devices.shm, error);
  td_code disk = maintain_files(store, store->devices.disk, error);
  td_deltas_maintain(store);
  td_compaction_maintain(store);
  if (store->saving.folder) td_store_save_removals(store);
  return disk ? disk : shm;
}
