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
  MOST_ABORTS = 3,
  AUDIT_COUNT = 4096,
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

// A copy whose time is up by this host's clock counts as one that the daemon has.
static bool has_caught_up(const td_follow_source *source, const td_record *record) {
  if (!record->version || (record->expires && record->expires <= td_wall_now())) return true;
  td_bundle *held;
  if (td_store_get(store_of(source), record->name, &held, NULL)) return false;
  bool has = held->version >= record->version;
  td_bundle_release(held);
  return has;
}

void td_source_audit(td_follow_source *source) {
  for (size_t count = 0, ends = 0; count < AUDIT_COUNT && ends < 2; count++) {
    td_record *record = td_catalog_take_turn(&source->catalog);
    ends += !record;
    if (record && !record->is_pending && !has_caught_up(source, record))
      td_catalog_make_pending(&source->catalog, record);
  }
}

// A relay may have given an older version than the source has told of. The record then stays.
static td_code conclude(td_follow_source *source, td_wanted *wanted, td_code code,
                        td_error *error) {
  td_record *record = wanted->record;
  td_bundle_release(wanted->held);
  record->arriving = 0;
  record->aborts = code == TD_ABORTED ? (uint8_t)td_min(record->aborts + 1U, MOST_ABORTS) : 0;
  if (code && code != TD_NOT_FOUND && (code != TD_ABORTED || record->aborts == MOST_ABORTS))
    return note_failure(source, record, code, error);
  record->failures = 0;
  record->has_matched |= code == TD_OK;
  if (code == TD_OK) record->is_outdone = false;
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

// A version that this daemon made itself always gives way. Otherwise a lower number than the held
// one is news only from an origin that has started to count anew, and not from a source that is
// behind or has lost its later versions.
static bool is_wanted(td_follow_source *source, const td_wanted *wanted, uint64_t version) {
  const td_record *record = wanted->record;
  const td_bundle *held = wanted->held;
  if (!version || (has_other_sources(source) &&
                   td_following_has_removed(source->following, record->name, version)))
    return false;
  if (!held || !td_bundle_is_followed(held) || version > held->version) return true;
  return version < held->version && record->is_new && !record->has_matched &&
         !has_other_sources(source);
}

// A follower that has caught up before takes any later version that a relay has begun to receive.
// To insist on the latest would leave its link idle while a busy writer goes on.
static uint64_t choose_newer_than(const td_follow_source *source, const td_bundle *held,
                                  uint64_t version) {
  bool takes_any = held && td_bundle_is_followed(held) && source->state.is_ready;
  return takes_any ? td_min(held->version, version - 1) : version - 1;
}

// Takes over the held version.
static td_code get(struct batch *batch, td_wanted wanted, uint64_t version, td_error *error) {
  td_follow_source *source = batch->source;
  wanted.newer_than = choose_newer_than(source, wanted.held, version);
  wanted.size = wanted.record->size;
  bool is_small = wanted.size < TD_DELTA_LEAST_TRANSFER_SIZE;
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

// The held version may be from after the removal, and have older ones from before it.
static td_code apply_removal(struct batch *batch, td_wanted *wanted, td_error *error) {
  td_follow_source *source = batch->source;
  td_record *record = wanted->record;
  if (!wanted->held && record->removed_at)
    td_store_pass_on_removal(store_of(source), record->name, record->removed_at);
  uint64_t removal = removal_due(record, wanted->held);
  if (removal) TD_TRY(flush(batch, error));
  if (removal) TD_TRY(remove_held(source, wanted, removal, error));
  if (!record->removed_at) return TD_OK;
  if (wanted->held)
    TD_TRY(td_store_drop_history(store_of(source), record->name,
                                 td_min(record->removed_at, wanted->held->version), error));
  if (has_other_sources(source))
    td_following_note_removal(source->following, record->name, record->removed_at);
  record->removed_at = 0;
  return TD_OK;
}

static td_code apply(struct batch *batch, td_record *record, td_error *error) {
  td_follow_source *source = batch->source;
  td_wanted wanted = {.record = record};
  (void)!td_store_find(store_of(source), record->name, 0, &wanted.held, NULL);
  td_code code = apply_removal(batch, &wanted, error);
  if (code) return conclude(source, &wanted, code, error);
  if (is_wanted(source, &wanted, record->version))
    return get(batch, wanted, record->version, error);
  if (is_wanted(source, &wanted, record->arriving))
    return get(batch, wanted, record->arriving, error);
  uint64_t held = wanted.held ? wanted.held->version : 0;
  td_bundle_release(wanted.held);
  record->has_matched |= held == record->version;
  record->is_outdone = held > record->version && !record->has_matched;
  record->arriving = 0;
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
