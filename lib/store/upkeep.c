// The work that keeps a store's figures and folders true while other processes act on its files,
// and that finds room for a caller who lacks it.
#include <inttypes.h>

#include "base/error.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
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
  if (store->saving.folder) td_store_save_removals(store);
  return disk ? disk : shm;
}

// Room

struct relief {
  td_store *store;
  const td_shortage *shortage;
};

// A draft that has no writer has nobody to act on being told to give way.
static uint64_t lack_after_sweep(void *subject) {
  const struct relief *relief = subject;
  const td_shortage *shortage = relief->shortage;
  td_draft_table_sweep(relief->store, false);
  for (;;) {
    uint64_t lack = shortage->lack(shortage->subject);
    if (lack == 0 || !td_deltas_give_way(&relief->store->deltas, shortage->device)) return lack;
  }
}

static bool relieve(td_store *store, const td_shortage *shortage) {
  td_shortage swept = {shortage->device, lack_after_sweep, &(struct relief){store, shortage}};
  return td_transfers_relieve(&store->transfers, &swept);
}

bool td_store_relieve(void *context, const td_shortage *shortage) {
  td_saving_trim(context);
  return relieve(context, shortage);
}

struct allocation {
  td_pool *pool;
  uint64_t size;
};

// What goes with the data may need some new slabs too.
static uint64_t lack_of_memory(void *subject) {
  enum { OVERHEAD = 256 << 10 };
  const struct allocation *self = subject;
  uint64_t needed = td_add(td_pool_used(self->pool), td_add(self->size, OVERHEAD));
  return needed - td_min(needed, td_pool_limit(self->pool));
}

void td_store_free_memory(td_store *store, uint64_t size) {
  struct allocation wanted = {store->devices.context.options.pool, size};
  relieve(store, &(td_shortage){NULL, lack_of_memory, &wanted});
}

bool td_store_drop_deltas(void *store) {
  return td_deltas_give_way(&((td_store *)store)->deltas, NULL);
}

bool td_store_is_crowded(td_store *store, uint64_t size) {
  return store->transfers.count > 0 &&
         lack_of_memory(&(struct allocation){store->devices.context.options.pool, size}) > 0;
}
