// Appending a bundle to a queue, within the push's bounds.
#include <inttypes.h>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "store/copy.h"
#include "store/queue/internal.h"

struct push {
  td_store *store;
  const td_terms *terms;
  td_bundle *bundle; // Retained. It lies on `device` by the time that it is numbered.
  td_device *device;
  td_item_queue *queue;
  td_queue_item *item; // NULL once the queue has it.
  td_items dropped;
};

static bool exceeds(const td_push_terms *bounds, uint64_t length, uint64_t size) {
  return (bounds->max_length && length > bounds->max_length) ||
         (bounds->max_size && size > bounds->max_size);
}

static td_code check_room(const struct push *self, td_error *error) {
  const td_push_terms *bounds = self->terms->push;
  const td_item_queue *queue = self->queue;
  if (exceeds(bounds, 1, self->bundle->size))
    return td_fail(error, TD_INVALID_ARGUMENT, "the item has %s, but its queue may have only %s",
                   td_format_size(self->bundle->size).text, td_format_size(bounds->max_size).text);
  uint64_t length = queue->figures.length + queue->pending_length;
  uint64_t size = queue->figures.size + queue->pending_size;
  if (bounds->drops_oldest || !exceeds(bounds, length + 1, size + self->bundle->size)) return TD_OK;
  if (td_steady_now() < bounds->waits_until) return TD_WOULD_WAIT;
  return td_fail(error, bounds->waits_until ? TD_DEADLINE_EXCEEDED : TD_RESOURCE_EXHAUSTED,
                 "queue %s is %sfull: it has %" PRIu64 " item%s of %s, with %" PRIu64 " on a lease",
                 td_quote(queue->name).text, bounds->waits_until ? "still " : "", length,
                 length == 1 ? "" : "s", td_format_size(size).text, queue->figures.leased);
}

static td_code move_to_device(struct push *self, td_error *error) {
  if (self->device == self->bundle->device) return TD_OK;
  td_bundle *copy;
  pthread_mutex_unlock(&self->store->lock);
  td_code code = td_bundle_copy(self->bundle, self->device, self->queue->name, &copy, error);
  pthread_mutex_lock(&self->store->lock);
  if (code) return code;
  td_bundle_release(self->bundle); // The push's caller still has it.
  self->bundle = copy;
  return TD_OK;
}

// Pushes claim no name, so several to one queue wait for its disk side by side.
static td_code commit_on_device(struct push *self, td_error *error) {
  td_store *store = self->store;
  TD_TRY(move_to_device(self, error));
  td_bundle *bundle = self->bundle;
  TD_TRY(td_queue_prepare_saving(store, self->queue->name, bundle, self->terms->may_block, error));
  if (td_versions_would_block(&store->versions) && !self->terms->may_block) return TD_WOULD_BLOCK;
  bundle->keep = 0;
  TD_TRY(td_versions_next(&store->versions, &bundle->version, error));
  if (!bundle->device->ops->commit) return TD_OK;
  pthread_mutex_unlock(&store->lock);
  td_code code = bundle->device->ops->commit(bundle, error);
  pthread_mutex_lock(&store->lock);
  return code;
}

// The new item is safe before any old one goes, and is never dropped itself.
static void drop_oldest(struct push *self) {
  td_item_queue *queue = self->queue;
  while (exceeds(self->terms->push, queue->figures.length, queue->figures.size)) {
    td_queue_item *oldest = td_queue_oldest_ready(queue);
    if (oldest->bundle == self->bundle) return;
    if (td_device_has_files(oldest->bundle->device) && !self->terms->may_block) return;
    td_queue_take_out(self->store, oldest, &self->dropped);
    queue->figures.dropped++;
  }
}

static bool would_block(const struct push *self) {
  return !self->device->is_in_memory || !self->bundle->device->is_in_memory ||
         (self->terms->push->drops_oldest && self->queue->file_count > 0);
}

static td_code push(struct push *self, td_error *error) {
  TD_TRY(td_queue_open(self->store, td_bundle_name(self->bundle), &self->queue, error));
  td_item_queue *queue = self->queue;
  if (self->terms->keeps_device && queue->figures.device) self->device = queue->figures.device;
  TD_TRY(check_room(self, error));
  if (!self->terms->may_block && would_block(self)) return TD_WOULD_BLOCK;
  queue->pending_length++;
  queue->pending_size += self->bundle->size;
  td_code code = commit_on_device(self, error);
  queue->pending_length--;
  queue->pending_size -= self->bundle->size;
  if (code) {
    td_queue_call_producer(queue);
    return code;
  }
  queue->figures.device = self->device;
  queue->figures.pushed++;
  td_queue_append(self->store, queue, self->item, self->bundle);
  self->item = NULL;
  if (self->terms->push->drops_oldest) drop_oldest(self);
  return TD_OK;
}

TD_NOINLINE td_code td_queue_push(td_store *store, td_bundle *bundle, td_device *device,
                                  const td_terms *terms, td_commit *out_commit, td_error *error) {
  struct push self = {store, terms, .device = device, .item = td_item_create(store, error)};
  if (!self.item) return TD_RESOURCE_EXHAUSTED;
  self.bundle = td_bundle_retain(bundle);
  pthread_mutex_lock(&store->lock);
  td_code code = push(&self, error);
  td_queue_close(store, self.queue);
  td_queue_forget_emptied(store);
  pthread_mutex_unlock(&store->lock);
  if (code == TD_OK) *out_commit = (td_commit){.version = self.bundle->version};
  td_bundle_release(self.bundle);
  td_item_destroy(store, self.item);
  td_error cause;
  if (td_items_discard(store, &self.dropped, &cause)) {
    td_error_prefix(&cause, "an item that was to be dropped stays in its queue");
    td_store_notice(store, &cause);
  }
  return code;
}
