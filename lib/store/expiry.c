#include "base/error.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "store/internal.h"

// The index holds the bundle for as long as this exists.
struct td_deadline {
  td_bundle *bundle;
  RB_ENTRY(td_deadline) node;
};

static int compare(const struct td_deadline *left, const struct td_deadline *right) {
  const td_bundle *a = left->bundle;
  const td_bundle *b = right->bundle;
  if (a->expires != b->expires) return a->expires < b->expires ? -1 : 1;
  return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_deadline_tree, td_deadline, node, compare, __attribute__((unused)) static)

static void *reap(void *argument) {
  td_expiry *self = argument;
  pthread_mutex_t *lock = &self->store->lock;
  pthread_mutex_lock(lock);
  while (self->is_running) {
    const struct td_deadline *first = RB_MIN(td_deadline_tree, &self->deadlines);
    if (!first || !self->is_enabled) {
      pthread_cond_wait(&self->changed, lock);
    } else if (!td_bundle_has_expired(first->bundle)) {
      uint64_t time = first->bundle->expires;
      pthread_cond_timedwait(
          &self->changed, lock,
          &(struct timespec){(time_t)(time / 1000000), (long)(time % 1000000 * 1000)});
    } else {
      td_bundle *bundle = td_bundle_retain(first->bundle);
      pthread_mutex_unlock(lock);
      td_store_expire(self->store, bundle);
      td_bundle_release(bundle);
      pthread_mutex_lock(lock);
    }
  }
  pthread_mutex_unlock(lock);
  return NULL;
}

void td_expiry_init(td_expiry *expiry, td_store *store) {
  *expiry = (td_expiry){.store = store};
  pthread_cond_init(&expiry->changed, NULL);
}

void td_expiry_enable(td_expiry *expiry) {
  pthread_mutex_lock(&expiry->store->lock);
  expiry->is_enabled = true;
  pthread_cond_signal(&expiry->changed);
  pthread_mutex_unlock(&expiry->store->lock);
}

void td_expiry_fini(td_expiry *expiry) {
  pthread_mutex_lock(&expiry->store->lock);
  bool was_running = expiry->is_running;
  expiry->is_running = false;
  pthread_cond_signal(&expiry->changed);
  pthread_mutex_unlock(&expiry->store->lock);
  if (was_running) pthread_join(expiry->thread, NULL);
  while (!RB_EMPTY(&expiry->deadlines))
    td_expiry_remove(expiry, RB_ROOT(&expiry->deadlines)->bundle);
  pthread_cond_destroy(&expiry->changed);
}

td_code td_expiry_add(td_expiry *expiry, td_bundle *bundle, td_error *error) {
  if (!bundle->expires) return TD_OK;
  int errnum = expiry->is_running ? 0 : pthread_create(&expiry->thread, NULL, reap, expiry);
  if (errnum) return td_fail_errno(error, errnum, "cannot start the thread that expires bundles");
  expiry->is_running = true;
  struct td_deadline *deadline = td_allocate(bundle->allocator, sizeof *deadline, error);
  if (!deadline) return TD_RESOURCE_EXHAUSTED;
  deadline->bundle = bundle;
  RB_INSERT(td_deadline_tree, &expiry->deadlines, deadline);
  if (RB_MIN(td_deadline_tree, &expiry->deadlines) == deadline)
    pthread_cond_signal(&expiry->changed);
  return TD_OK;
}

struct td_deadline *td_expiry_detach(td_expiry *expiry, td_bundle *bundle) {
  if (!bundle->expires) return NULL;
  struct td_deadline *deadline =
      RB_FIND(td_deadline_tree, &expiry->deadlines, &(struct td_deadline){.bundle = bundle});
  return RB_REMOVE(td_deadline_tree, &expiry->deadlines, deadline);
}

void td_expiry_attach(td_expiry *expiry, struct td_deadline *deadline, td_bundle *bundle) {
  if (!deadline) return;
  deadline = td_pool_move(bundle->allocator, deadline, sizeof *deadline);
  deadline->bundle = bundle;
  RB_INSERT(td_deadline_tree, &expiry->deadlines, deadline);
}

void td_expiry_remove(td_expiry *expiry, td_bundle *bundle) {
  if (bundle->expires)
    td_deallocate(bundle->allocator, td_expiry_detach(expiry, bundle), sizeof(struct td_deadline));
}
