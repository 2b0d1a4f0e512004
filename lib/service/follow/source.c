// Following one source, in rounds. A round reads the source's next changes into the catalog, acts
// on them, and then lets the rest of the daemon know how far it has come.
#include <stdio.h>

#include "base/numbers.h"
#include "base/text.h"
#include "service/follow/internal.h"
#include "service/message.h"
#include "tensor/names.h"

enum {
  IDLE_WAIT_MILLISECONDS = 2000,
  RETRY_WAIT_MILLISECONDS = 250,
  FIRST_PAUSE = 20000, // In microseconds. The pauses between attempts to connect double.
  LONGEST_PAUSE = 1000000,
  REMINDER_MICROSECONDS = 60000000, // A follower that keeps failing logs that so often.
  AUDIT_MICROSECONDS = 1000000,
  STRAYS_PAGE = 256,
};

// The state

static void lock(td_follow_source *self) {
  pthread_mutex_lock(&self->following->lock);
}

static void unlock_and_report(td_follow_source *self) {
  self->state_changes++;
  pthread_cond_broadcast(&self->following->has_changed);
  pthread_mutex_unlock(&self->following->lock);
}

static void warn(const td_follow_source *self, const td_error *cause) {
  const td_service *service = self->following->service;
  td_error line;
  td_error_set(&line, "following %s: %s", self->address, cause->message);
  service->warn(service->logger, line.message);
}

void td_source_note_failure(td_follow_source *source, const td_error *cause, bool is_lasting) {
  td_follower *state = &source->state;
  if (source->following->is_stopping) return;
  if (!state->is_failing || td_steady_now() >= source->remind_at) {
    warn(source, cause);
    source->remind_at = td_steady_now() + REMINDER_MICROSECONDS;
  }
  lock(source);
  state->error = *cause;
  state->failed_at = td_steady_now();
  state->is_failing |= is_lasting;
  unlock_and_report(source);
}

// A source that has refused a loop is no longer upstream.
static void note_loss(td_follow_source *self, td_code code, const td_error *cause) {
  if (code != self->lost_with) self->remind_at = 0; // A new cause is logged at once.
  self->lost_with = code;
  td_source_note_failure(self, cause, true);
  lock(self);
  self->state.is_connected = false;
  if (!self->state.behind_since) self->state.behind_since = td_steady_now();
  if (code == TD_FAILED_PRECONDITION)
    self->state.progress = self->upstream = (td_follow_progress){0};
  unlock_and_report(self);
  td_following_announce(self->following);
}

// Reading the feed

static td_code connect_control(td_follow_source *self, td_error *error) {
  td_code code = td_uplink_open(&self->control, self->address, NULL, error);
  if (code) return td_wrap(error, code, "cannot connect");
  if (self->watching == self->control.openings) return TD_OK;
  lock(self);
  self->state.is_connected = true;
  pthread_mutex_unlock(&self->following->lock);
  TD_TRY(td_source_send_report(self, &self->control, &(uint64_t){0}, error));
  lock(self);
  unlock_and_report(self);
  return TD_OK;
}

static int64_t choose_wait(const td_follow_source *self) {
  const td_record *record;
  TAILQ_FOREACH(record, &self->catalog.pending, link) {
    if (!record->failures) return 0;
  }
  return TAILQ_EMPTY(&self->catalog.pending) ? IDLE_WAIT_MILLISECONDS : RETRY_WAIT_MILLISECONDS;
}

// A listing that was cut short must begin again.
static td_code ask_for_changes(td_follow_source *self, td_error *error) {
  const td_follow_settings *settings = &self->following->settings;
  ProtobufCBinaryData prefixes[TD_MAX_FOLLOWED_PREFIXES];
  for (size_t i = 0; i < settings->prefix_count; i++)
    prefixes[i] = td_text_field(settings->prefixes[i]);
  Tensord__V1__FollowRequest request = TENSORD__V1__FOLLOW_REQUEST__INIT;
  request.follower = self->state.life;
  request.prefixes = prefixes;
  request.n_prefixes = settings->prefix_count;
  request.life = self->is_listing ? 0 : self->told.life;
  request.newer_than = self->told.position;
  request.resume = self->watching == self->control.openings;
  request.wait_ms = choose_wait(self);
  self->watching = self->control.openings;
  return td_uplink_ask(&self->control, TENSORD__V1__REQUEST__KIND_FOLLOW, &request, error);
}

static td_code add_changes(td_follow_source *self, Tensord__V1__BundleInfo *const *changes,
                           size_t count, bool are_arriving, td_error *error) {
  const td_follow_settings *settings = &self->following->settings;
  for (size_t i = 0; i < count; i++) {
    const char *name;
    if (td_field_text(changes[i]->name, &name, error) || td_check_bundle_name(name, error) ||
        !td_has_any_prefix(name, settings->prefixes, settings->prefix_count) ||
        !td_is_followable_version(changes[i]->version))
      return td_uplink_reject(&self->control, "it told of a change that cannot be", error);
    TD_TRY(td_catalog_add(&self->catalog, name, changes[i], are_arriving, error));
  }
  return TD_OK;
}

static void warn_of_strays(td_follow_source *self) {
  const td_follow_settings *settings = &self->following->settings;
  char after[TD_MAX_NAME_SIZE + 1] = "";
  td_phrase example = {""};
  size_t strays = 0;
  td_bundle *page[STRAYS_PAGE];
  for (size_t count;
       (count = td_store_list(self->following->service->store, "", after, page, STRAYS_PAGE));) {
    snprintf(after, sizeof after, "%s", td_bundle_name(page[count - 1]));
    for (size_t i = 0; i < count; td_bundle_release(page[i++])) {
      const char *name = td_bundle_name(page[i]);
      if (td_has_any_prefix(name, settings->prefixes, settings->prefix_count) &&
          td_catalog_lacks(&self->catalog, name) && strays++ == 0)
        example = td_quote(name);
    }
  }
  td_error warning;
  td_error_set(&warning,
               "it lacks %zu of the bundles here, such as %s, or has only lower versions of them; "
               "they are kept, and can be removed here",
               strays, example.text);
  if (strays > 0) warn(self, &warning);
}

// What an earlier life of the source told says nothing of what the present one has removed.
static td_code take_changes(td_follow_source *self, const Tensord__V1__Reply *reply,
                            td_error *error) {
  bool is_new_life = reply->life != self->told.life;
  if (!reply->source || !reply->life || (is_new_life && !reply->reset))
    return td_uplink_reject(&self->control, "its feed has a gap", error);
  if (is_new_life) {
    td_catalog_clear(&self->catalog);
    self->told = (td_mark){reply->life, 0};
  }
  self->catalog.listing += reply->reset != 0;
  self->is_listing |= reply->reset != 0;
  TD_TRY(add_changes(self, reply->bundles, reply->n_bundles, false, error));
  if (reply->source->is_drained)
    TD_TRY(add_changes(self, reply->source->arriving, reply->source->n_arriving, true, error));
  self->told.position = reply->position;
  if (!self->is_listing || reply->more_bundles) return TD_OK;
  if (!td_is_followable_version(reply->position))
    return td_uplink_reject(&self->control, "its position cannot be", error);
  self->is_listing = false;
  td_catalog_end_listing(&self->catalog, reply->position);
  return TD_OK;
}

// Each daemon upstream gets a mark at once, with no position yet, so that loops can be seen.
static td_code take_news_of_source(td_follow_source *self, const Tensord__V1__Source *news,
                                   td_error *error) {
  td_follow_progress heard;
  TD_TRY(td_follow_progress_read(news->progress, &heard, error));
  td_follow_progress marks =
      self->state.source_life == self->told.life ? self->state.progress : (td_follow_progress){0};
  bool fits = td_follow_progress_add_mark(&marks, (td_mark){self->told.life, 0}) &&
              heard.mark_count < TD_MAX_UPSTREAM;
  if (!fits)
    return td_fail(error, TD_OUT_OF_RANGE, "a chain can have at most %d daemons", TD_MAX_UPSTREAM);
  for (size_t i = 0; i < heard.mark_count; i++)
    td_follow_progress_add_mark(&marks, (td_mark){heard.marks[i].life, 0});
  if (!news->is_drained) {
    for (size_t i = 0; i < heard.mark_count; i++) {
      const td_mark *old = td_follow_progress_find(&self->upstream, heard.marks[i].life);
      heard.marks[i].position = old ? old->position : 0;
    }
    heard.lack_count = self->upstream.lack_count;
    memcpy(heard.lacks, self->upstream.lacks, sizeof heard.lacks);
  }
  self->upstream = heard;
  self->is_source_ready = news->is_ready && !self->is_listing;

  td_referrals *referrals = &self->route.referrals;
  referrals->relay_count = news->relay_count;
  referrals->count = td_min(news->n_referrals, TD_MAX_REFERRALS);
  for (size_t i = 0; i < referrals->count; i++)
    referrals->addresses[i] = td_address_text_of(news->referrals[i]);

  lock(self);
  self->state.source_life = self->told.life;
  self->state.progress = marks;
  self->origin = news->origin.len ? td_address_text_of(news->origin) : self->state.source;
  if (!self->state.behind_since && !TAILQ_EMPTY(&self->catalog.pending))
    self->state.behind_since = td_steady_now();
  pthread_mutex_unlock(&self->following->lock);
  return TD_OK;
}

static td_code read_feed(td_follow_source *self, td_error *error) {
  TD_TRY(ask_for_changes(self, error));
  td_arena arena = {.allocator = td_request_allocator(self->following->service, 0)};
  Tensord__V1__Reply *reply;
  td_code code = td_uplink_read_reply(&self->control, &arena, &reply, error);
  if (code == TD_OK) code = take_changes(self, reply, error);
  if (code == TD_OK) code = take_news_of_source(self, reply->source, error);
  td_arena_fini(&arena);
  return code;
}

// Ending a round

static uint64_t version_here(const td_follow_source *self, const char *name) {
  td_bundle *bundle;
  if (td_store_get(self->following->service->store, name, &bundle, NULL)) return 0;
  uint64_t version = bundle->version;
  td_bundle_release(bundle);
  return version;
}

// Returns false if too many names are pending to be listed as lacks.
static bool work_out_progress(const td_follow_source *self, td_follow_progress *out_progress) {
  *out_progress = (td_follow_progress){0};
  td_follow_progress_merge(out_progress, &self->upstream);
  td_follow_progress_add_mark(out_progress, self->told);
  const td_record *record;
  TAILQ_FOREACH(record, &self->catalog.pending, link) {
    if (!td_follow_progress_add_lack(out_progress, record->name, version_here(self, record->name)))
      return false;
  }
  return true;
}

static bool has_failures(const td_follow_source *self) {
  const td_record *record;
  TAILQ_FOREACH(record, &self->catalog.pending, link) {
    if (record->failures) return true;
  }
  return false;
}

// A follower that skips versions is as far behind as the round that it has just ended was long.
static void end_round(td_follow_source *self, uint64_t began) {
  td_follower state = self->state;
  td_follow_progress progress;
  if (work_out_progress(self, &progress)) state.progress = progress;
  bool is_behind = !TAILQ_EMPTY(&self->catalog.pending) || self->is_listing;
  state.is_failing = has_failures(self);
  state.is_ready |= self->is_source_ready && !is_behind;
  if (!state.is_failing && !self->is_listing) state.behind_since = is_behind ? began : 0;
  bool is_news = state.is_ready != self->state.is_ready ||
                 state.is_failing != self->state.is_failing ||
                 state.behind_since != self->state.behind_since ||
                 memcmp(&state.progress, &self->state.progress, sizeof progress) != 0;
  if (!is_news) return;
  lock(self);
  self->state = state;
  unlock_and_report(self);
  td_following_announce(self->following);
}

static td_code do_round(td_follow_source *self, td_error *error) {
  bool was_complete = self->catalog.is_complete;
  uint64_t listing = self->catalog.listing;
  TD_TRY(connect_control(self, error));
  TD_TRY(read_feed(self, error));
  uint64_t began = td_steady_now();
  if (began - self->audited_at >= AUDIT_MICROSECONDS) {
    td_source_audit(self);
    self->audited_at = began;
  }
  TD_TRY(td_source_apply(self, error));
  bool has_listed =
      self->catalog.is_complete && (!was_complete || listing != self->catalog.listing);
  if (has_listed && self->following->settings.source_count == 1) warn_of_strays(self);
  end_round(self, began);
  return TD_OK;
}

void *td_source_follow(void *source) {
  td_follow_source *self = source;
  for (uint64_t pause = FIRST_PAUSE; !self->following->is_stopping;) {
    td_error error;
    td_code code = do_round(self, &error);
    pause = code ? td_min(2 * pause, LONGEST_PAUSE) : FIRST_PAUSE;
    if (code == TD_OK) continue;
    td_uplink_close(&self->control);
    note_loss(self, code, &error);
    td_following_pause(self->following, pause);
  }
  td_uplink_close(&self->control);
  td_relay_route_hang_up(&self->route);
  return NULL;
}
