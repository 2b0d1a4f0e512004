#include "device/write_behind.h"

#include "base/allocator.h"

struct td_write_behind {
  td_allocator *allocator;
  td_bundle *bundle;
  td_janitor writer;
  td_chore write;
  td_chore teardown;
  td_stage chunk;
  uint64_t offset;
  td_code code;
  td_error error;
};

static void write_chunk(void *subject) {
  td_write_behind *self = subject;
  self->code = self->bundle->device->ops->write(self->bundle, self->offset, self->chunk.data,
                                                self->chunk.size, &self->error);
}

static void tear_down(void *subject) {
  td_write_behind *self = subject;
  td_janitor_fini(&self->writer);
  td_bundle_release(self->bundle);
  td_deallocate(self->allocator, self->chunk.data, self->chunk.capacity);
  td_deallocate(self->allocator, self, sizeof *self);
}

td_write_behind *td_write_behind_create(td_bundle *bundle, td_allocator *allocator,
                                        size_t capacity) {
  td_write_behind *self = td_allocate(allocator, sizeof *self, NULL);
  if (!self) return NULL;
  *self = (td_write_behind){
      .allocator = allocator,
      .bundle = td_bundle_retain(bundle),
      .write = {.run = write_chunk, .subject = self},
      .teardown = {.run = tear_down, .subject = self},
      .chunk = {.data = td_allocate(allocator, capacity, NULL), .capacity = capacity}};
  td_janitor_init(&self->writer);
  if (self->chunk.data) return self;
  tear_down(self);
  return NULL;
}

td_code td_write_behind_wait(td_write_behind *self, td_error *error) {
  td_janitor_drain(&self->writer);
  if (self->code && error) *error = self->error;
  return self->code;
}

void td_write_behind_start(td_write_behind *self, td_stage *stage, uint64_t offset) {
  td_stage empty = self->chunk;
  self->chunk = *stage;
  self->offset = offset;
  stage->data = empty.data;
  td_janitor_defer(&self->writer, &self->write);
}

void td_write_behind_destroy(td_write_behind *self) {
  if (!self) return;
  if (td_janitor_is_idle(&self->writer))
    tear_down(self);
  else
    td_janitor_defer(&self->bundle->device->context->janitor, &self->teardown);
}
