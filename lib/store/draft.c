#include <inttypes.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/text.h"
#include "device/transfer.h"
#include "store/internal.h"

enum { OUTCOMES = 4096, DEFAULT_LEASE_MILLISECONDS = 30000 };

// What became of a draft, for a writer that did not hear.
struct td_draft_outcome {
  uint64_t id;
  td_commit commit;
  const char *why;
};

static int compare_ids(const td_draft *a, const td_draft *b) {
  return (a->id > b->id) - (a->id < b->id);
}

static int compare_keys(const td_part *a, const td_part *b) {
  return (a->key > b->key) - (a->key < b->key);
}

// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_draft_tree, td_draft, node, compare_ids, __attribute__((unused)) static)
// NOLINTNEXTLINE: the library's own code.
RB_GENERATE_INTERNAL(td_part_tree, td_part, node, compare_keys, __attribute__((unused)) static)

static td_allocator *allocator_of(const td_store *store) {
  return td_pool_overdraft_allocator(store->devices.context.options.pool);
}

static td_code fail_ended(uint64_t id, const char *why, td_code code, td_error *error) {
  return td_fail(error, code, "draft %" PRIu64 " has ended: %s", id, why);
}

td_code td_draft_fail_ended(const td_draft *draft, td_error *error) {
  return fail_ended(draft->id, draft->why_ended ? draft->why_ended : "it is complete", TD_ABORTED,
                    error);
}

// Parts

td_part *td_draft_find_part(td_draft *draft, uint64_t key) {
  return RB_FIND(td_part_tree, &draft->keyed_parts, &(td_part){.key = key});
}

void td_draft_add_part(td_draft *draft, td_part *part) {
  LIST_INSERT_HEAD(&draft->parts, part, link);
  if (part->key) RB_INSERT(td_part_tree, &draft->keyed_parts, part);
}

void td_part_destroy(td_part *part) {
  if (!part) return;
  td_allocator *allocator = part->arena.allocator;
  td_arena_fini(&part->arena);
  td_deallocate(allocator, part, sizeof *part);
}

// Ending

void td_draft_release(td_draft *draft) {
  if (!draft || --draft->references > 0) return;
  for (td_part *part = LIST_FIRST(&draft->parts), *next; part; part = next) {
    next = LIST_NEXT(part, link);
    td_part_destroy(part);
  }
  if (draft->claims)
    td_deallocate(draft->bundle->allocator, draft->claims,
                  draft->bundle->count * sizeof *draft->claims);
  td_quota_hold_end(&draft->hold);
  td_quota_release(draft->terms.quota);
  td_bundle_release(draft->bundle);
  td_deallocate(allocator_of(draft->store), (void *)draft->terms.push, sizeof(td_push_terms));
  td_deallocate(allocator_of(draft->store), draft, sizeof *draft);
}

static void remember_outcome(td_draft_table *table, struct td_draft_outcome outcome) {
  if (!table->outcomes) table->outcomes = td_allocate(NULL, OUTCOMES * sizeof outcome, NULL);
  if (table->outcomes) table->outcomes[table->outcome_count++ % OUTCOMES] = outcome;
}

void td_draft_end(td_draft *draft, td_commit commit, const char *why) {
  td_store *store = draft->store;
  TD_ASSERT(td_is_locked(&store->drafts.lock) && draft->state != TD_DRAFT_ENDED);
  draft->why_ended = why;
  draft->state = TD_DRAFT_ENDED;
  if (!draft->id) return;
  td_transfer_end(&store->transfers, &draft->idle);
  remember_outcome(&store->drafts, (struct td_draft_outcome){draft->id, commit, why});
  RB_REMOVE(td_draft_tree, &store->drafts.open, draft);
  store->drafts.count--;
  draft->references--;
  td_store_wake(store, td_bundle_name(draft->bundle));
}

bool td_draft_abort(td_draft *draft, const char *why) {
  pthread_mutex_lock(&draft->store->drafts.lock);
  bool is_open = draft->state == TD_DRAFT_OPEN;
  if (is_open) td_draft_end(draft, (td_commit){0}, why);
  pthread_mutex_unlock(&draft->store->drafts.lock);
  return is_open;
}

static void wake_nobody(void *unused) {
  (void)unused;
}

void td_draft_count_writers(td_draft *draft, size_t count) {
  TD_ASSERT(td_is_locked(&draft->store->drafts.lock));
  draft->writer_count = count;
  if (!draft->id || draft->state == TD_DRAFT_ENDED) return;
  td_transfers *transfers = &draft->store->transfers;
  draft->lease = count ? TD_NO_TIMEOUT : td_timeout_start(td_steady_now(), draft->lease_ms);
  td_transfer_end(transfers, &draft->idle);
  draft->idle.bundle = draft->bundle;
  if (count == 0) td_transfer_wait(transfers, &draft->idle, (td_waker){wake_nobody, NULL}, 0, 0);
}

// Returns why the draft must end, or NULL.
static const char *review(td_draft *draft, bool checks_leases, uint64_t now) {
  if (draft->idle.why_ended) return "it had no writer, and another request needed its room";
  if (!checks_leases) return NULL;
  bool has_run_out = td_timeout_has_run_out(&draft->lease, now);
  td_part *part;
  LIST_FOREACH (part, &draft->parts, link)
    has_run_out |= td_timeout_has_run_out(&part->lease, now);
  return has_run_out ? "its lease ran out while it waited for a writer" : NULL;
}

// The caller holds the table's lock.
static void end_and_release(td_draft *draft, const char *why) {
  draft->references++;
  td_draft_end(draft, (td_commit){0}, why);
  td_draft_release(draft);
}

void td_draft_table_sweep(td_store *store, bool checks_leases) {
  pthread_mutex_lock(&store->drafts.lock);
  uint64_t now = td_steady_now();
  for (td_draft *draft = RB_MIN(td_draft_tree, &store->drafts.open), *next; draft; draft = next) {
    next = RB_NEXT(td_draft_tree, , draft);
    const char *why = draft->state == TD_DRAFT_OPEN ? review(draft, checks_leases, now) : NULL;
    if (!why) continue;
    td_error notice;
    td_error_set(&notice, "dropped a draft of bundle %s: %s",
                 td_quote(td_bundle_name(draft->bundle)).text, why);
    td_store_notice(store, &notice);
    end_and_release(draft, why);
  }
  pthread_mutex_unlock(&store->drafts.lock);
}

void td_draft_table_init(td_draft_table *table) {
  *table = (td_draft_table){.lock = PTHREAD_MUTEX_INITIALIZER};
}

// A writer that has left may have a last write under way, which holds its draft.
void td_draft_table_fini(td_store *store) {
  td_draft_table *table = &store->drafts;
  td_task_queue_fini(&store->devices.context.writers);
  td_task_queue_fini(&store->devices.context.disk_writers);
  pthread_mutex_lock(&table->lock);
  while (!RB_EMPTY(&table->open))
    end_and_release(RB_ROOT(&table->open), "the store was closed");
  pthread_mutex_unlock(&table->lock);
  td_deallocate(NULL, table->outcomes, OUTCOMES * sizeof *table->outcomes);
}

// Opening and finding

static td_code make_room(td_draft *self, uint64_t size, td_error *error) {
  if (!td_store_is_crowded(self->store, size)) return TD_OK;
  return self->terms.may_block ? td_store_make_room(self->store, size, error) : TD_WOULD_BLOCK;
}

// The quota comes before the data's room, so that nothing is evicted for a send that it refuses. A
// writer's buffer may overdraw the pool's limit, but would then leave no room for the description.
static td_code reserve(td_draft *self, const td_draft_plan *plan, td_error *error) {
  size_t size;
  TD_TRY(td_bundle_measure(&plan->parts, &size, error));
  TD_TRY(make_room(self, td_room_to_describe(size, plan->parts.count), error));
  TD_TRY(td_bundle_create(td_device_allocator(plan->device), &plan->parts, &self->bundle, error));
  td_bundle *bundle = self->bundle;
  bundle->device = plan->device;
  if (plan->origin_device) TD_TRY(td_bundle_set_origin_device(bundle, plan->origin_device, error));
  for (size_t i = 0; i < bundle->count; i++) {
    TD_TRY(td_bundle_describe_slot(bundle, i, &plan->layouts[i], error));
    if (bundle->size > TD_MAX_OP_SIZE)
      return td_fail(error, TD_RESOURCE_EXHAUSTED, "the manifest is too large for any op");
  }
  if (self->terms.quota)
    TD_TRY(td_quota_hold_bundle(&self->hold, plan->parts.name, bundle, bundle->device, self->terms,
                                error));
  TD_TRY(make_room(self, bundle->device->is_in_memory ? bundle->size : TD_CHUNK_SIZE, error));
  TD_TRY(bundle->device->ops->reserve(bundle, error));
  return make_room(self, 0, error); // Each small tensor may have opened a slab.
}

static td_code list(td_draft_table *table, td_draft *draft, td_error *error) {
  if (table->count == TD_MAX_DRAFTS)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "at most %d drafts can be open", TD_MAX_DRAFTS);
  if (RB_INSERT(td_draft_tree, &table->open, draft))
    return td_fail(error, TD_ALREADY_EXISTS, "draft %" PRIu64 " is open already", draft->id);
  table->count++;
  draft->references++;
  td_draft_count_writers(draft, 0);
  return TD_OK;
}

// The draft may outlive the request that has the terms of its push.
static td_code keep_push_terms(td_draft *self, td_error *error) {
  const td_push_terms *given = self->terms.push;
  if (!given) return TD_OK;
  td_push_terms *kept = td_allocate(allocator_of(self->store), sizeof *kept, error);
  if (kept) *kept = *given;
  self->terms.push = kept;
  return kept ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

td_code td_draft_open(td_store *store, const td_draft_plan *plan, td_draft **out_draft,
                      td_error *error) {
  if (plan->lease_ms > TD_MAX_LEASE_MILLISECONDS)
    return td_fail(error, TD_INVALID_ARGUMENT, "a draft's lease can be at most an hour");
  td_draft *self = td_allocate(allocator_of(store), sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_draft){.references = 1,
                     .store = store,
                     .id = plan->id,
                     .lease_ms = plan->lease_ms ? plan->lease_ms : DEFAULT_LEASE_MILLISECONDS,
                     .terms = plan->terms,
                     .claims_lock = PTHREAD_MUTEX_INITIALIZER,
                     .lease = TD_NO_TIMEOUT};
  td_quota_retain(self->terms.quota);
  self->terms.hold = &self->hold;
  td_code code = keep_push_terms(self, error);
  if (code == TD_OK) code = reserve(self, plan, error);
  if (code == TD_OK && self->id) {
    pthread_mutex_lock(&store->drafts.lock);
    code = list(&store->drafts, self, error);
    pthread_mutex_unlock(&store->drafts.lock);
  }
  if (code)
    td_draft_release(self);
  else
    *out_draft = self;
  return code;
}

static td_code recall(const td_draft_table *table, uint64_t id, td_commit *out_commit,
                      td_error *error) {
  for (size_t age = 1; age <= td_min(table->outcome_count, OUTCOMES); age++) {
    const struct td_draft_outcome *outcome =
        &table->outcomes[(table->outcome_count - age) % OUTCOMES];
    if (outcome->id != id) continue;
    *out_commit = outcome->commit;
    return outcome->why ? fail_ended(id, outcome->why, TD_ABORTED, error) : TD_OK;
  }
  return td_fail(error, TD_NOT_FOUND, "there is no draft %" PRIu64, id);
}

td_code td_draft_find(td_store *store, uint64_t id, td_draft **out_draft, td_commit *out_commit,
                      td_error *error) {
  td_draft_table *table = &store->drafts;
  pthread_mutex_lock(&table->lock);
  *out_draft = RB_FIND(td_draft_tree, &table->open, &(td_draft){.id = id});
  if (*out_draft) (*out_draft)->references++;
  td_code code = *out_draft ? TD_OK : recall(table, id, out_commit, error);
  pthread_mutex_unlock(&table->lock);
  return code;
}

td_bundle *td_draft_bundle(const td_draft *draft) {
  return draft->bundle;
}

const struct td_push_terms *td_draft_push_terms(const td_draft *draft) {
  return draft->terms.push;
}

td_draft_status td_draft_inspect(td_draft *draft, uint64_t key) {
  pthread_mutex_lock(&draft->store->drafts.lock);
  td_part *part = td_draft_find_part(draft, key);
  bool is_writing = part && part->has_writer;
  if (is_writing && part->transfer) {
    part->transfer->why_ended = "another connection is resuming its write";
    part->waker.wake(part->waker.context);
  }
  td_draft_status status = {.id = draft->id,
                            .size = draft->bundle->size,
                            .covered = draft->covered,
                            .written = part && !is_writing ? part->upload.slices.position : 0,
                            .is_settled = !is_writing && draft->state == TD_DRAFT_OPEN};
  pthread_mutex_unlock(&draft->store->drafts.lock);
  return status;
}
