// The following's life, its guard on the store, and what it shows of itself.
#include "base/assert.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "base/random.h"
#include "base/text.h"
#include "service/follow/internal.h"
#include "service/message.h"
#include "store/watch.h"

bool td_has_any_prefix(const char *name, const char *const *prefixes, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (td_starts_with(name, prefixes[i])) return true;
  }
  return count == 0;
}

// The guard

// A bundle that no source has is left from a source's earlier life, or from before the following.
static bool is_stray(td_following *self, const char *name) {
  for (size_t i = 0; i < self->settings.source_count; i++) {
    if (!td_catalog_lacks(&self->sources[i].catalog, name)) return false;
  }
  return true;
}

static const td_follow_source *source_of(td_following *self, const char *name) {
  size_t index = 0;
  while (index + 1 < self->settings.source_count &&
         td_catalog_lacks(&self->sources[index].catalog, name))
    index++;
  return &self->sources[index];
}

static td_code check_change(td_guard *guard, const char *name, bool is_removal, td_error *error) {
  td_following *self = (td_following *)guard;
  const td_follow_settings *settings = &self->settings;
  td_code code = TD_OK;
  pthread_mutex_lock(&self->lock);
  if (settings->source_count > 0 &&
      td_has_any_prefix(name, settings->prefixes, settings->prefix_count) &&
      !(is_removal && is_stray(self, name)))
    code = td_fail(error, TD_PERMISSION_DENIED,
                   "bundle %s is read-only here, since this daemon follows it; write to %s",
                   td_quote(name).text, source_of(self, name)->origin.text);
  pthread_mutex_unlock(&self->lock);
  return code;
}

// Starting and stopping

td_code td_following_create(const td_service *service, td_following **out_following,
                            td_error *error) {
  td_following *self = *out_following = td_allocate(NULL, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (td_following){.guard.check = check_change,
                         .service = service,
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .has_changed = PTHREAD_COND_INITIALIZER};
  td_roster_init(&self->roster, NULL, td_store_life(service->store));
  return TD_OK;
}

void td_following_stop(td_following *following) {
  pthread_mutex_lock(&following->lock);
  following->is_stopping = true;
  pthread_cond_broadcast(&following->has_changed);
  pthread_mutex_unlock(&following->lock);
  for (size_t i = 0; i < following->settings.source_count; i++) {
    td_follow_source *source = &following->sources[i];
    while (source->thread_count > 0)
      pthread_join(source->threads[--source->thread_count], NULL);
  }
}

static void destroy_sources(td_follow_source *sources, size_t count) {
  for (size_t i = 0; i < count; i++)
    td_catalog_clear(&sources[i].catalog);
  td_deallocate(NULL, sources, count * sizeof *sources);
}

void td_following_destroy(td_following *following) {
  if (!following) return;
  td_following_stop(following);
  td_store_set_guard(following->service->store, NULL);
  destroy_sources(following->sources, following->settings.source_count);
  td_roster_fini(&following->roster);
  td_following_forget_recent(following);
  td_arena_fini(&following->arena);
  td_deallocate(NULL, following, sizeof *following);
}

static const char *const *copy_texts(const char *const *texts, size_t count, td_arena *arena,
                                     td_error *error) {
  const char **copies = td_arena_allocate(arena, count, sizeof *copies, error);
  for (size_t i = 0; copies && i < count; i++) {
    if (!(copies[i] = td_arena_copy(arena, texts[i], strlen(texts[i]), error))) return NULL;
  }
  return copies;
}

static void init_source(td_follow_source *source, td_following *following, const char *address,
                        const td_follow_settings *settings, td_connector *connector) {
  const td_service *service = following->service;
  td_address_text text = td_address_text_of(td_text_field(address));
  *source = (td_follow_source){.following = following,
                               .address = address,
                               .control = {.service = service,
                                           .connector = connector,
                                           .is_stopping = &following->is_stopping,
                                           .patience = TD_CONTROL_PATIENCE},
                               .state = {.life = following->roster.life,
                                         .name = td_address_text_of(td_text_field(settings->name)),
                                         .source = text,
                                         .offers_relay = settings->offers_relay,
                                         .behind_since = td_steady_now()},
                               .origin = text};
  for (size_t i = 0; i < settings->prefix_count; i++)
    td_prefix_hashes_add(&source->state.prefixes, settings->prefixes[i]);
  td_catalog_init(&source->catalog, service->pool);
  td_relay_route_init(&source->route, &source->control, address);
}

// Takes over the arena and the sources.
static void replace_sources(td_following *self, const td_follow_settings *settings, td_arena arena,
                            td_follow_source *sources) {
  td_following_stop(self);
  pthread_mutex_lock(&self->lock);
  destroy_sources(self->sources, self->settings.source_count);
  td_arena_fini(&self->arena);
  self->arena = arena;
  self->settings = *settings;
  self->sources = sources;
  self->is_stopping = false;
  pthread_mutex_unlock(&self->lock);
  td_store_set_guard(self->service->store, settings->source_count ? &self->guard : NULL);
  td_following_announce(self);
}

static td_code start_thread(td_follow_source *source, void *(*run)(void *), const char *name,
                            td_error *error) {
  int errnum = pthread_create(&source->threads[source->thread_count], NULL, run, source);
  if (errnum) return td_fail_errno(error, errnum, "cannot start to follow %s", source->address);
  pthread_setname_np(source->threads[source->thread_count++], name);
  return TD_OK;
}

td_code td_following_start(td_following *following, const td_follow_settings *settings,
                           td_connector *connector, td_error *error) {
  TD_ASSERT(settings->source_count <= TD_MAX_SOURCES &&
            settings->prefix_count <= TD_MAX_FOLLOWED_PREFIXES);
  td_arena arena = {0};
  td_follow_settings kept = *settings;
  kept.name = NULL; // Each source's state has it.
  kept.sources = copy_texts(settings->sources, kept.source_count, &arena, error);
  kept.prefixes = copy_texts(settings->prefixes, kept.prefix_count, &arena, error);
  td_follow_source *sources = kept.sources && kept.prefixes
                                  ? td_allocate(NULL, kept.source_count * sizeof *sources, error)
                                  : NULL;
  if (!sources) {
    td_arena_fini(&arena);
    return TD_RESOURCE_EXHAUSTED;
  }
  for (size_t i = 0; i < kept.source_count; i++)
    init_source(&sources[i], following, kept.sources[i], settings, connector);
  replace_sources(following, &kept, arena, sources);
  for (size_t i = 0; i < kept.source_count; i++) {
    TD_TRY(start_thread(&sources[i], td_source_follow, "follower", error));
    TD_TRY(start_thread(&sources[i], td_source_report, "reporter", error));
  }
  return TD_OK;
}

// Waiting and waking

void td_following_announce(td_following *following) {
  following->news++;
  td_store_wake_followers(following->service->store);
  td_store_wake(following->service->store, TD_NEWS_FOR_RELAYS);
}

void td_following_await_change(td_following *following, uint64_t until) {
  struct timespec end = {(time_t)(until / 1000000), (long)(until % 1000000 * 1000)};
  if (!following->is_stopping)
    pthread_cond_clockwait(&following->has_changed, &following->lock, CLOCK_MONOTONIC, &end);
}

// The jitter keeps the followers that lost one source from all coming back at once.
void td_following_pause(td_following *following, uint64_t microseconds) {
  uint64_t until = td_steady_now() + microseconds / 2 + td_random() % (microseconds + 1);
  pthread_mutex_lock(&following->lock);
  while (!following->is_stopping && td_steady_now() < until)
    td_following_await_change(following, until);
  pthread_mutex_unlock(&following->lock);
}

// What it shows

void td_following_sum_progress(const td_following *following, td_follow_progress *out_progress) {
  out_progress->mark_count = out_progress->lack_count = 0;
  for (size_t i = 0; i < following->settings.source_count; i++)
    td_follow_progress_merge(out_progress, &following->sources[i].state.progress);
}

td_code td_following_visit_sources(td_following *following, td_follower_visitor *visit,
                                   void *context) {
  td_code code = TD_OK;
  pthread_mutex_lock(&following->lock);
  for (size_t i = 0; i < following->settings.source_count && code == TD_OK; i++)
    code = visit(context, &following->sources[i].state);
  pthread_mutex_unlock(&following->lock);
  return code;
}

static td_code check_source_ready(void *error, const td_follower *state) {
  if (state->is_ready) return TD_OK;
  return td_fail(error, TD_UNAVAILABLE, "it has not yet caught up with %s%s%s", state->source.text,
                 state->is_failing ? ": " : "", state->is_failing ? state->error.message : "");
}

td_code td_following_check_ready(td_following *following, td_error *error) {
  return td_following_visit_sources(following, check_source_ready, error);
}

td_code td_following_visit_followers(td_following *following, td_follower_visitor *visit,
                                     void *context) {
  pthread_mutex_lock(&following->lock);
  td_code code = td_roster_visit(&following->roster, 0, visit, context);
  pthread_mutex_unlock(&following->lock);
  return code;
}

void td_following_note_leaving(td_following *following, uint64_t life) {
  pthread_mutex_lock(&following->lock);
  td_roster_note_leaving(&following->roster, life);
  pthread_cond_broadcast(&following->has_changed);
  pthread_mutex_unlock(&following->lock);
}
