#include "service/follow/catalog.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "device/name.h"
#include "service/follow/follower.h"

static int compare(const td_record *a, const td_record *b) {
  return strcmp(a->name, b->name);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_record_tree, td_record, node, compare, __attribute__((unused)) static)

static td_record *find(td_catalog *self, const char *name) {
  return RB_FIND(td_record_tree, &self->records, &(td_record){.name = name});
}

static size_t size_of(const char *name) {
  return sizeof(td_record) + strlen(name) + 1;
}

// A full follower must still hear of the removals that will make room, so records may overdraw.
static td_record *create(td_catalog *self, const char *name, td_error *error) {
  td_allocator *allocator = td_pool_is_short(self->pool) ? td_pool_allocator(self->pool)
                                                         : td_pool_overdraft_allocator(self->pool);
  td_record *record = td_allocate(allocator, size_of(name), error);
  if (!record) return NULL;
  *record = (td_record){.name = memcpy(record + 1, name, strlen(name) + 1), .allocator = allocator};
  pthread_mutex_lock(&self->lock);
  RB_INSERT(td_record_tree, &self->records, record);
  pthread_mutex_unlock(&self->lock);
  return record;
}

static void destroy(td_catalog *self, td_record *record) {
  if (self->next_in_turn == record) self->next_in_turn = RB_NEXT(td_record_tree, , record);
  pthread_mutex_lock(&self->lock);
  RB_REMOVE(td_record_tree, &self->records, record);
  pthread_mutex_unlock(&self->lock);
  td_deallocate(record->allocator, record, size_of(record->name));
}

static void set_complete(td_catalog *self, bool is_complete) {
  pthread_mutex_lock(&self->lock);
  self->is_complete = is_complete;
  pthread_mutex_unlock(&self->lock);
}

void td_catalog_init(td_catalog *catalog, td_pool *pool) {
  *catalog = (td_catalog){.pool = pool, .lock = PTHREAD_MUTEX_INITIALIZER};
  TAILQ_INIT(&catalog->pending);
}

void td_catalog_clear(td_catalog *catalog) {
  set_complete(catalog, false);
  TAILQ_INIT(&catalog->pending);
  while (!RB_EMPTY(&catalog->records))
    destroy(catalog, RB_ROOT(&catalog->records));
}

void td_catalog_make_pending(td_catalog *catalog, td_record *record) {
  if (record->is_pending) TAILQ_REMOVE(&catalog->pending, record, link);
  TAILQ_INSERT_TAIL(&catalog->pending, record, link);
  record->is_pending = true;
  record->retry_at = 0;
}

td_record *td_catalog_take_turn(td_catalog *catalog) {
  td_record *record = catalog->next_in_turn;
  catalog->next_in_turn =
      record ? RB_NEXT(td_record_tree, , record) : RB_MIN(td_record_tree, &catalog->records);
  return record;
}

static void note_removal(td_record *record, uint64_t version) {
  record->removed_at = td_max(record->removed_at, version);
  if (record->version < version) record->version = 0;
}

static void note_device(td_record *record, ProtobufCBinaryData field) {
  td_address_text name = td_address_text_of(field);
  snprintf(record->device, sizeof record->device, "%.*s", (int)sizeof record->device - 1,
           td_short_device_name(name.text));
  if (!isalpha((unsigned char)*record->device)) memcpy(record->device, "CPU:0", sizeof "CPU:0");
}

// A damaged version counts as small, so that only the source is asked for it, and says what is
// wrong.
td_code td_catalog_add(td_catalog *catalog, const char *name, const Tensord__V1__BundleInfo *change,
                       bool is_arriving, td_error *error) {
  td_record *record = find(catalog, name);
  if (!record && !(record = create(catalog, name, error))) return TD_RESOURCE_EXHAUSTED;
  if (is_arriving && record->failures) return TD_OK;
  record->listing = catalog->listing;
  td_catalog_make_pending(catalog, record);
  if (change->is_removed) {
    note_removal(record, change->version);
    return TD_OK;
  }
  record->size = change->is_damaged ? 0 : change->size;
  note_device(record, change->device);
  record->arriving = is_arriving ? change->version : 0;
  if (is_arriving) return TD_OK;
  record->version = change->version;
  record->expires = change->expires;
  record->is_new = change->is_new;
  return TD_OK;
}

void td_catalog_end_listing(td_catalog *catalog, uint64_t position) {
  td_record *record;
  RB_FOREACH(record, td_record_tree, &catalog->records) {
    if (record->listing == catalog->listing) continue;
    note_removal(record, position);
    td_catalog_make_pending(catalog, record);
  }
  set_complete(catalog, true);
}

void td_catalog_settle(td_catalog *catalog, td_record *record) {
  TAILQ_REMOVE(&catalog->pending, record, link);
  record->is_pending = false;
  record->failures = 0;
  if (!record->version) destroy(catalog, record);
}

bool td_catalog_lacks(td_catalog *catalog, const char *name) {
  pthread_mutex_lock(&catalog->lock);
  const td_record *record = find(catalog, name);
  bool lacks = catalog->is_complete && (!record || record->is_outdone);
  pthread_mutex_unlock(&catalog->lock);
  return lacks;
}
