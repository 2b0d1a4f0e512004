// Acting on a source's changes, in their order: removing what it has removed, and getting what it
// has and this daemon lacks.
#include "base/numbers.h"
#include "base/text.h"
#include "delta/block.h"
#include "device/transfer.h"
#include "service/follow/receive.h"

enum {
  BATCH_COUNT = 32, // The requests for so many small versions fit in any socket's buffers.
  FIRST_RETRY_MICROSECONDS = 250000,
  MOST_RETRY_DOUBLINGS = 5,
};

// The small versions that have been asked for, and not yet received.
struct batch {
  td_follow_source *source;
  size_t count;
  td_wanted wanted[BATCH_COUNT];
};

static td_store *store_of(const td_follow_source *source) {
  return source->following->service->store;
}

static bool has_other_sources(const td_follow_source *source) {
  return source->following->settings.source_count > 1;
}

// Returns the code only if the source is lost. Any other failure concerns one name.
static td_code note_failure(td_follow_source *source, td_record *record, td_code code,
                            td_error *error) {
  if (source->following->is_stopping || code == TD_UNAVAILABLE || code == TD_UNAUTHENTICATED)
    return code;
  td_error_prefix(error, "cannot bring %s up to date", td_quote(record->name).text);
  td_source_note_failure(source, error, true);
  record->failures = (uint8_t)td_min(record->failures + 1U, MOST_RETRY_DOUBLINGS + 1);
  record->retry_at =
      td_steady_now() + ((uint64_t)FIRST_RETRY_MICROSECONDS << (record->failures - 1));
  return TD_OK;
}

static bool has_caught_up(const td_follow_source *source, const td_record *record) {
  td_bundle *held = NULL;
  bool has = td_store_find(store_of(source), record->name, 0, &held, NULL) ||
             held->version >= record->version;
  td_bundle_release(held);
  return has;
}

// A relay may have given an older version than the source has told of. The record then stays.
static td_code conclude(td_follow_source *source, td_wanted *wanted, td_code code,
                        td_error *error) {
  td_record *record = wanted->record;
  td_bundle_release(wanted->held);
  if (code && code != TD_NOT_FOUND && code != TD_ABORTED)
    return note_failure(source, record, code, error);
  record->failures = 0;
  record->has_matched |= code == TD_OK;
  if (code == TD_NOT_FOUND || (code == TD_OK && has_caught_up(source, record)))
    td_catalog_settle(&source->catalog, record);
  return TD_OK;
}

static td_code flush(struct batch *batch, td_error *error) {
  td_code code = TD_OK;
  for (td_wanted *wanted = batch->wanted; wanted < batch->wanted + batch->count; wanted++) {
    if (code)
      td_bundle_release(wanted->held);
    else
      code = conclude(batch->source, wanted, td_source_receive_small(batch->source, wanted, error),
                      error);
  }
  batch->count = 0;
  return code;
}

// A name that was removed and made again loses its history, as it has at the source. A damaged copy
// makes way for a sound one with its number.
static uint64_t removal_due(const td_record *record, const td_bundle *held) {
  if (!held) return 0;
  if (held->version != record->version)
    return held->version < record->removed_at ? record->removed_at : 0;
  return td_bundle_check_known(held, NULL) ? held->version : 0;
}

static td_code remove_held(td_follow_source *source, td_wanted *wanted, uint64_t version,
                           td_error *error) {
  td_terms terms = {
      .origin_version = version, .if_version = wanted->held->version, .may_block = true};
  td_code code = td_store_delete(store_of(source), wanted->record->name, terms, error);
  if (code) return code == TD_NOT_FOUND ? TD_ABORTED : code;
  td_bundle_release(wanted->held);
  wanted->held = NULL;
  return TD_OK;
}

// A lower number than the held one is news only from an origin that has started to count anew. It
// is otherwise from a source that is behind, or that has lost its later versions.
static bool is_wanted(td_follow_source *source, const td_wanted *wanted) {
  const td_record *record = wanted->record;
  uint64_t held = wanted->held ? wanted->held->version : 0;
  if (has_other_sources(source))
    return record->version > held &&
           !td_following_has_removed(source->following, record->name, record->version);
  return record->version > held ||
         (record->version && record->version < held && record->is_new && !record->has_matched);
}

// A follower that has caught up before takes any later version that a relay has begun to receive.
// To insist on the latest would leave its link idle while a busy writer goes on.
static uint64_t choose_newer_than(const td_follow_source *source, const td_wanted *wanted) {
  uint64_t latest = wanted->record->version;
  return wanted->held && source->state.is_ready ? td_min(wanted->held->version, latest - 1)
                                                : latest - 1;
}

// Takes over the held version.
static td_code get(struct batch *batch, td_wanted wanted, td_error *error) {
  td_follow_source *source = batch->source;
  wanted.newer_than = choose_newer_than(source, &wanted);
  bool is_small = wanted.record->size < TD_DELTA_LEAST_TRANSFER_SIZE;
  td_code code = !is_small || batch->count == BATCH_COUNT ? flush(batch, error) : TD_OK;
  if (code == TD_OK && is_small) code = td_source_ask_for_small(source, &wanted, error);
  if (code) {
    td_bundle_release(wanted.held);
    return code;
  }
  if (!is_small)
    return conclude(source, &wanted, td_source_receive_large(source, &wanted, error), error);
  batch->wanted[batch->count++] = wanted;
  return TD_OK;
}

static td_code apply(struct batch *batch, td_record *record, td_error *error) {
  td_follow_source *source = batch->source;
  td_wanted wanted = {.record = record};
  (void)!td_store_find(store_of(source), record->name, 0, &wanted.held, NULL);
  if (!wanted.held && record->removed_at)
    td_store_pass_on_removal(store_of(source), record->name, record->removed_at);
  uint64_t removal = removal_due(record, wanted.held);
  td_code code = removal ? flush(batch, error) : TD_OK;
  if (code == TD_OK && removal) code = remove_held(source, &wanted, removal, error);
  if (code) return conclude(source, &wanted, code, error);
  if (record->removed_at && has_other_sources(source))
    td_following_note_removal(source->following, record->name, record->removed_at);
  record->removed_at = 0;
  if (is_wanted(source, &wanted)) return get(batch, wanted, error);
  record->has_matched |= wanted.held && wanted.held->version == record->version;
  td_bundle_release(wanted.held);
  td_catalog_settle(&source->catalog, record);
  return TD_OK;
}

td_code td_source_apply(td_follow_source *source, td_error *error) {
  struct batch batch = {.source = source};
  uint64_t now = td_steady_now();
  td_code code = TD_OK;
  for (td_record *record = TAILQ_FIRST(&source->catalog.pending), *next; record && !code;
       record = next) {
    next = TAILQ_NEXT(record, link);
    if (record->retry_at <= now) code = apply(&batch, record, error);
  }
  if (code == TD_OK) return flush(&batch, error);
  for (size_t i = 0; i < batch.count; i++)
    td_bundle_release(batch.wanted[i].held);
  return code;
}
