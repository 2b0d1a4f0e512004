// A writer's way through its part of a draft.
#include <inttypes.h>

#include "base/assert.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "store/internal.h"
#include "tensor/view.h"

static pthread_mutex_t *table_lock(const td_draft *draft) {
  return &draft->store->drafts.lock;
}

// Claiming boxes

static td_code fail_on_box(const td_bundle *bundle, const td_box *box, const char *fault,
                           td_error *error) {
  td_region region = td_box_region(bundle, box);
  return td_fail(error, TD_INVALID_ARGUMENT, "box %s of %s %s", td_region_text(&region).text,
                 td_tensor_label(td_bundle_view(bundle, box->index).name, box->index).text, fault);
}

static td_code check_box(const td_draft *draft, const td_box *box, td_error *error) {
  const td_box_claims *claims = &draft->claims[box->index];
  if (claims->count == TD_MAX_BOXES_PER_TENSOR)
    return fail_on_box(draft->bundle, box, "is one more than a tensor may be written in", error);
  td_region region = td_box_region(draft->bundle, box);
  for (const struct td_box_claim *claim = claims->first; claim; claim = claim->next) {
    td_region other = td_box_region(draft->bundle, claim->box);
    if (td_regions_overlap(&region, &other) == 0) continue;
    td_error fault;
    td_error_set(&fault, "overlaps box %s", td_region_text(&other).text);
    return fail_on_box(draft->bundle, box, fault.message, error);
  }
  return TD_OK;
}

static void unclaim_boxes(td_draft *draft, const td_box *boxes, size_t count) {
  while (count-- > 0) {
    td_box_claims *claims = &draft->claims[boxes[count].index];
    if (boxes[count].size > 0) *claims = (td_box_claims){claims->count - 1, claims->first->next};
  }
}

static td_code claim_boxes(td_draft *draft, td_part *part, td_error *error) {
  td_boxes boxes = part->upload.slices.boxes;
  td_bundle *bundle = draft->bundle;
  if (!draft->claims)
    draft->claims =
        td_allocate_zeroed(bundle->allocator, bundle->count * sizeof *draft->claims, error);
  struct td_box_claim *added = td_arena_allocate(&part->arena, boxes.count, sizeof *added, error);
  if (!draft->claims || !added) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < boxes.count; i++) {
    const td_box *box = &boxes.items[i];
    if (box->size == 0) continue;
    td_code code = check_box(draft, box, error);
    if (code) {
      unclaim_boxes(draft, boxes.items, i);
      return code;
    }
    td_box_claims *claims = &draft->claims[box->index];
    added[i] = (struct td_box_claim){box, claims->first};
    *claims = (td_box_claims){claims->count + 1, &added[i]};
  }
  return TD_OK;
}

static td_code claim(td_draft *draft, td_part *part, td_error *error) {
  bool is_whole = !part->upload.slices.boxes.items;
  if (draft->is_claimed_whole || (is_whole && !LIST_EMPTY(&draft->parts)))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a write of every tensor overlaps any other of the same draft");
  draft->is_claimed_whole = is_whole;
  return is_whole ? TD_OK : claim_boxes(draft, part, error);
}

static td_code copy_boxes(const td_bundle *bundle, td_boxes *boxes, td_arena *arena,
                          td_error *error) {
  if (!boxes->items) return TD_OK;
  td_box *copies = td_arena_copy(arena, boxes->items, boxes->count * sizeof *copies, error);
  if (!copies) return TD_RESOURCE_EXHAUSTED;
  boxes->items = copies;
  for (td_box *box = copies; box < copies + boxes->count; box++) {
    if (!box->ranges) continue;
    size_t rank = td_bundle_view(bundle, box->index).rank;
    box->ranges = td_arena_copy(arena, box->ranges, rank * sizeof *box->ranges, error);
    box->dims = td_arena_copy(arena, box->dims, rank * sizeof *box->dims, error);
    if (!box->ranges || !box->dims) return TD_RESOURCE_EXHAUSTED;
  }
  return TD_OK;
}

// Beginning and leaving

// A connection that the sender has given up may deliver its last bytes after the sender has asked
// for the offset. TD_ABORTED tells the sender to ask again.
static td_code check_offset(const td_part_plan *plan, uint64_t written, td_error *error) {
  if (plan->offset == written) return TD_OK;
  return td_fail(error, plan->offset < written ? TD_ABORTED : TD_OUT_OF_RANGE,
                 "the part has %" PRIu64 " bytes written, so it cannot go on at %" PRIu64, written,
                 plan->offset);
}

static void attach(td_writer *writer, td_part *part, const td_part_plan *plan) {
  td_draft *draft = part->draft;
  part->has_writer = true;
  part->transfer = plan->transfer;
  part->waker = plan->waker;
  part->lease = TD_NO_TIMEOUT;
  td_draft_count_writers(draft, draft->writer_count + 1);
  draft->references++;
  *writer = (td_writer){.draft = draft, .part = part};
}

// Leaves the writer zeroed if there is no such part.
static td_code resume(td_writer *writer, td_draft *draft, const td_part_plan *plan,
                      td_error *error) {
  if (draft->state != TD_DRAFT_OPEN) return td_draft_fail_ended(draft, error);
  td_part *part = td_draft_find_part(draft, plan->key);
  if (part && part->has_writer)
    return td_fail(error, TD_ABORTED, "the part has a writer; stat_draft cuts that off");
  TD_TRY(check_offset(plan, part ? part->upload.slices.position : 0, error));
  if (part) attach(writer, part, plan);
  return TD_OK;
}

// A writer's stage is made first, since boxes that have been claimed cannot be given back.
static td_code begin_part(td_writer *writer, td_draft *draft, const td_part_plan *plan,
                          td_error *error) {
  td_pool *pool = draft->store->devices.context.options.pool;
  td_allocator *allocator =
      plan->boxes.items ? td_pool_allocator(pool) : td_pool_overdraft_allocator(pool);
  td_part *part = td_allocate(allocator, sizeof *part, error);
  if (!part) return TD_RESOURCE_EXHAUSTED;
  *part = (td_part){.draft = draft, .key = plan->key, .arena.allocator = allocator};
  td_boxes boxes = plan->boxes;
  td_stager *stager = NULL;
  td_code code = copy_boxes(draft->bundle, &boxes, &part->arena, error);
  td_upload_init(&part->upload, draft->bundle, boxes);
  if (code == TD_OK) code = td_stager_create(&part->upload, &stager, error);
  if (code == TD_OK) code = claim(draft, part, error);
  if (code) {
    if (stager) td_stager_destroy(stager, NULL, NULL);
    td_part_destroy(part);
    return code;
  }
  pthread_mutex_lock(table_lock(draft));
  td_draft_add_part(draft, part);
  attach(writer, part, plan);
  pthread_mutex_unlock(table_lock(draft));
  writer->stager = stager;
  return TD_OK;
}

td_code td_writer_begin(td_writer *writer, td_draft *draft, const td_part_plan *plan,
                        td_error *error) {
  pthread_mutex_lock(&draft->claims_lock);
  pthread_mutex_lock(table_lock(draft));
  td_code code = resume(writer, draft, plan, error);
  pthread_mutex_unlock(table_lock(draft));
  if (code == TD_OK)
    code = writer->part ? td_stager_create(&writer->part->upload, &writer->stager, error)
                        : begin_part(writer, draft, plan, error);
  pthread_mutex_unlock(&draft->claims_lock);
  if (code) td_writer_fini(writer);
  return code;
}

// Returns why the draft cannot wait for the part, or NULL.
static const char *why_lost_for_good(const td_part *part) {
  if (part->upload.has_failed) return "a write to it failed";
  return part->key && part->draft->id ? NULL : "it lost a writer that cannot resume";
}

// The part's upload is no longer in use.
static void detach(void *subject) {
  td_part *part = subject;
  td_draft *draft = part->draft;
  pthread_mutex_lock(table_lock(draft));
  part->has_writer = false;
  if (!part->is_complete && draft->state == TD_DRAFT_OPEN) {
    part->lease = td_timeout_start(td_steady_now(), draft->lease_ms);
    if (why_lost_for_good(part)) td_draft_end(draft, (td_commit){0}, why_lost_for_good(part));
  }
  td_draft_count_writers(draft, draft->writer_count - 1);
  if (draft->state != TD_DRAFT_ENDED) td_store_wake(draft->store, td_bundle_name(draft->bundle));
  pthread_mutex_unlock(table_lock(draft));
  td_draft_release(draft);
}

// What has reached its final place in memory need not be sent again. A writer that has had to give
// way takes its draft with it, or the room would not come free.
void td_writer_fini(td_writer *writer) {
  td_draft *draft = writer->draft;
  td_part *part = writer->part;
  if (!part) return;
  if (writer->stager && !part->is_complete && draft->id && td_stager_is_in_place(writer->stager))
    (void)!td_stager_flush(writer->stager, NULL);
  pthread_mutex_lock(table_lock(draft));
  if (writer->commits) draft->state = TD_DRAFT_OPEN;
  if (part->transfer->why_ended == td_gave_way && draft->state == TD_DRAFT_OPEN)
    td_draft_end(draft, (td_commit){0}, td_gave_way);
  part->transfer = NULL;
  pthread_mutex_unlock(table_lock(draft));
  if (writer->stager)
    td_stager_destroy(writer->stager, detach, part);
  else
    detach(part);
  *writer = (td_writer){0};
}

// Writing

td_boxes td_writer_boxes(const td_writer *writer) {
  return writer->part->upload.slices.boxes;
}

td_stage *td_writer_stage(const td_writer *writer) {
  return td_stager_stage(writer->stager);
}

uint64_t td_writer_lack(const td_writer *writer) {
  return writer->stager ? td_stager_lack(writer->stager) : 0;
}

static td_code abort_on_failure(td_draft *draft, td_code code) {
  if (code)
    td_draft_abort(draft,
                   code == TD_INVALID_ARGUMENT ? "its data was not valid" : "a write to it failed");
  return code;
}

static td_code flush(td_writer *writer, bool may_block, td_error *error) {
  td_draft *draft = writer->draft;
  if (draft->state == TD_DRAFT_ENDED) return td_draft_fail_ended(draft, error);
  if (!may_block && !td_stager_is_in_place(writer->stager)) return TD_WOULD_BLOCK;
  return abort_on_failure(draft, td_stager_flush(writer->stager, error));
}

td_code td_writer_pass(td_writer *writer, td_span data, td_error *error) {
  return abort_on_failure(writer->draft, td_stager_pass(writer->stager, data, error));
}

td_code td_writer_write(td_writer *writer, td_span *data, bool may_block, td_error *error) {
  for (;;) {
    td_stager_fill(writer->stager, data);
    if (!td_stage_is_full(td_writer_stage(writer))) return TD_OK;
    TD_TRY(flush(writer, may_block, error));
  }
}

static td_code complete_part(td_writer *writer, td_draft_status *out_status, td_error *error) {
  td_draft *draft = writer->draft;
  td_part *part = writer->part;
  if (draft->state == TD_DRAFT_ENDED) return td_draft_fail_ended(draft, error);
  if (!part->is_complete) draft->covered += part->upload.slices.boxes.size;
  part->is_complete = true;
  if (draft->covered == draft->bundle->size && draft->state == TD_DRAFT_OPEN) {
    draft->state = TD_DRAFT_COMMITTING;
    writer->commits = true;
  }
  *out_status = (td_draft_status){.id = draft->id,
                                  .size = draft->bundle->size,
                                  .covered = draft->covered,
                                  .written = part->upload.slices.position,
                                  .is_settled = true};
  return TD_OK;
}

static td_code commit_bundle(td_draft *draft, td_device *device, td_terms terms,
                             td_commit *out_commit, td_error *error) {
  if (!draft->is_lent)
    return td_store_commit(draft->store, draft->bundle, device, terms, out_commit, error);
  if (!terms.may_block) return TD_WOULD_BLOCK;
  td_bundle *bundle;
  TD_TRY(td_draft_take_back(draft, &bundle, error));
  td_code code = td_store_commit(draft->store, bundle, device, terms, out_commit, error);
  td_bundle_release(bundle);
  return code;
}

static td_code commit(td_writer *writer, td_device *device, bool may_block, td_commit *out_commit,
                      td_error *error) {
  td_draft *draft = writer->draft;
  td_terms terms = draft->terms;
  terms.may_block = may_block;
  terms.keeps_device &= !device;
  td_code code =
      commit_bundle(draft, device ? device : draft->bundle->device, terms, out_commit, error);
  if (code == TD_WOULD_BLOCK || code == TD_WOULD_WAIT) return code;
  writer->commits = false;
  pthread_mutex_lock(table_lock(draft));
  td_draft_end(draft, *out_commit, out_commit->version ? NULL : "its commit was refused");
  pthread_mutex_unlock(table_lock(draft));
  return code;
}

td_code td_writer_finish(td_writer *writer, td_device *device, bool may_block,
                         td_draft_status *out_status, td_error *error) {
  TD_ASSERT(td_writer_lack(writer) == 0);
  td_slices *slices = &writer->part->upload.slices;
  if (writer->stager)
    TD_TRY(flush(writer, may_block, error));
  else
    td_slices_init(slices, slices->bundle, slices->boxes, slices->boxes.size);
  pthread_mutex_lock(table_lock(writer->draft));
  td_code code = complete_part(writer, out_status, error);
  pthread_mutex_unlock(table_lock(writer->draft));
  return code || !writer->commits ? code
                                  : commit(writer, device, may_block, &out_status->commit, error);
}
