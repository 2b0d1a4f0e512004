// The requests that list the clients, and that drop one.
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "service/clients/directory.h"
#include "service/requests.h"
#include "store/draft_progress.h"

enum {
  PAGE_CLIENTS = 256,
  PAGE_ACTIVITIES = 512, // With the longest names, a page then has under 1 MiB.
  SHOWN_ACTIVITIES = 8,  // Of one client.
  STALLED_MICROSECONDS = 2000000,
};

// One of these requests at a time asks the loops. No bundle can have this name.
static td_code queue_for_directory(td_call *call) {
  return td_call_queue_shared_read(call, ":clients");
}

td_draft *td_peer_find_draft(td_store *store, td_peer_notes *notes) {
  uint64_t id = notes->draft;
  td_draft *draft = NULL;
  if (id && td_draft_find(store, id, &draft, &(td_commit){0}, NULL)) draft = NULL;
  // Looking for a draft that has ended is slow, so it is done once.
  if (id && !draft) atomic_compare_exchange_strong(&notes->draft, &id, 0);
  return draft;
}

// Listing. All but the handler runs on a loop, while the call's worker waits.

struct page {
  td_call *call;
  const td_principal *viewer;
  uint64_t active_within; // In microseconds.
  uint64_t now;
  size_t activity_count;
  td_code code;
};

// The activities of one client.
struct tally {
  const td_principal *viewer;
  uint64_t count;
  uint64_t held;
  td_activity shown[SHOWN_ACTIVITIES]; // Those that hold the most, in that order.
};

static bool sees_all(const td_principal *viewer) {
  return viewer->has_every_name[TD_TO_READ];
}

static bool may_see_peer(const td_principal *viewer, const td_principal *other) {
  return sees_all(viewer) || (*viewer->name && strcmp(viewer->name, other->name) == 0);
}

// One connection can serve several tokens, so each activity is checked by itself.
static bool may_see_activity(const td_principal *viewer, const td_activity *activity) {
  if (sees_all(viewer)) return true;
  char name[TD_MAX_NAME_SIZE + 1];
  snprintf(name, sizeof name, "%.*s", (int)activity->name.size, activity->name.data);
  return may_see_peer(viewer, activity->principal) &&
         (!*name || td_principal_may(viewer, TD_TO_READ, name));
}

static void count_activity(void *tally, const td_activity *activity) {
  struct tally *self = tally;
  if (!may_see_activity(self->viewer, activity)) return;
  size_t place = td_min(self->count++, SHOWN_ACTIVITIES);
  self->held = td_add(self->held, activity->held);
  for (; place > 0 && self->shown[place - 1].held < activity->held; place--) {
    if (place < SHOWN_ACTIVITIES) self->shown[place] = self->shown[place - 1];
  }
  if (place < SHOWN_ACTIVITIES) self->shown[place] = *activity;
}

static void count_idle_draft(struct tally *tally, const td_peer_record *record, td_draft *draft) {
  td_draft_progress progress = td_draft_measure(draft);
  if (!progress.is_idle) return;
  const td_bundle *bundle = td_draft_bundle(draft);
  count_activity(tally, &(td_activity){.kind = TD_OP_OPEN_DRAFT,
                                       .state = TD_HOLDING,
                                       .name = td_span_of(td_bundle_name(bundle)),
                                       .principal = record->principal,
                                       .done = progress.written,
                                       .size = bundle->size,
                                       .held = bundle->size,
                                       .started = progress.idle_since});
}

static uint64_t time_since(const struct page *page, uint64_t time) {
  return time ? page->now - td_min(time, page->now) : 0;
}

// A name that a handler has not checked yet is cut where it stops being UTF-8.
static td_code write_activity(const struct page *page, const td_peer_record *record,
                              const td_activity *activity, Tensord__V1__Activity *message) {
  static const char *const states[] = {[TD_MOVING] = "moving",
                                       [TD_WORKING] = "working",
                                       [TD_WAITING] = "waiting",
                                       [TD_HOLDING] = "holding"};
  td_call *call = page->call;
  uint64_t still =
      time_since(page, activity->waits_since ? activity->waits_since : record->last_moved);
  bool is_stalled = activity->state == TD_MOVING && still >= STALLED_MICROSECONDS;
  message->op = td_text_field(td_op_kind_name(activity->kind));
  message->state = td_text_field(is_stalled ? "stalled" : states[activity->state]);
  message->version = activity->version;
  message->done = activity->done;
  message->size = activity->size;
  message->held = activity->held;
  message->age_ms = (is_stalled ? still : time_since(page, activity->started)) / 1000;
  message->name.len = td_utf8_span((const char *)activity->name.data, activity->name.size);
  message->name.data =
      td_arena_copy(&call->arena, activity->name.data, message->name.len, &call->error);
  return message->name.data ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code write_activities(struct page *page, const td_peer_record *record,
                                const struct tally *tally, Tensord__V1__ClientInfo *info) {
  td_call *call = page->call;
  info->activity_count = tally->count;
  info->held = tally->held;
  info->n_activities = td_min(tally->count, SHOWN_ACTIVITIES);
  info->activities = td_messages_create(&tensord__v1__activity__descriptor, info->n_activities,
                                        &call->arena, &call->error);
  if (!info->activities) return TD_RESOURCE_EXHAUSTED;
  page->activity_count += info->n_activities;
  for (size_t i = 0; i < info->n_activities; i++)
    TD_TRY(write_activity(page, record, &tally->shown[i], info->activities[i]));
  return TD_OK;
}

static td_code write_client(struct page *page, const td_peer_record *record,
                            const struct tally *tally) {
  td_call *call = page->call;
  Tensord__V1__ClientInfo *info =
      td_message_create(&tensord__v1__client_info__descriptor, &call->arena, &call->error);
  if (!info) return TD_RESOURCE_EXHAUSTED;
  call->reply.clients->clients[call->reply.clients->n_clients++] = info;
  info->id = record->id;
  info->has_uid = record->has_uid;
  info->uid = record->uid;
  info->pid = record->pid;
  info->protocol = td_text_field(record->protocol);
  info->has_tls = record->has_tls;
  info->is_gone = !record->peer;
  info->is_self = record->peer == call->peer;
  info->age_ms = time_since(page, record->connected) / 1000;
  info->quiet_ms = time_since(page, record->last_moved) / 1000;
  info->bytes_received = record->bytes_received;
  info->bytes_sent = record->bytes_sent;
  const td_peer_notes *notes = record->notes;
  if (notes->last_version && td_principal_may(page->viewer, TD_TO_READ, notes->last_name)) {
    info->last_version = notes->last_version;
    TD_TRY(td_call_copy_text(call, notes->last_name, &info->last_name));
  }
  if (!record->is_local) TD_TRY(td_call_copy_text(call, record->description.text, &info->address));
  TD_TRY(td_call_copy_text(call, notes->own_name, &info->name));
  TD_TRY(td_call_copy_text(call, record->principal->name, &info->token_name));
  return write_activities(page, record, tally, info);
}

static bool has_room(const struct page *page) {
  return page->code == TD_OK && page->call->reply.clients->n_clients < PAGE_CLIENTS &&
         page->activity_count < PAGE_ACTIVITIES;
}

static bool list_client(void *page, const td_peer_record *record) {
  struct page *self = page;
  if (!may_see_peer(self->viewer, record->principal)) return true;
  struct tally tally = {.viewer = self->viewer};
  if (record->session) td_session_describe(record->session, count_activity, &tally);
  td_draft *draft = td_peer_find_draft(self->call->service->store, record->notes);
  if (draft) count_idle_draft(&tally, record, draft);
  bool is_active = tally.held > 0 || time_since(self, record->last_moved) <= self->active_within;
  if (is_active && (record->peer || tally.count > 0))
    self->code = write_client(self, record, &tally);
  td_draft_release(draft);
  return has_room(self);
}

// A page ends only when it is full, so that `next` is never the id of a peer that is hidden.
td_code td_handle_clients(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (!call->may_block) return queue_for_directory(call);
  const Tensord__V1__ClientsRequest *request = message;
  Tensord__V1__Clients *clients = call->reply.clients =
      td_message_create(&tensord__v1__clients__descriptor, &call->arena, &call->error);
  if (!clients) return TD_RESOURCE_EXHAUSTED;
  clients->clients = td_call_allocate(call, PAGE_CLIENTS, sizeof(void *));
  if (!clients->clients) return TD_RESOURCE_EXHAUSTED;
  struct page page = {call, td_call_principal(call),
                      .active_within = request->active_within_ms
                                           ? td_multiply(request->active_within_ms, 1000)
                                           : UINT64_MAX};
  td_directory *directory = call->service->directory;
  clients->next = request->after;
  do {
    page.now = td_steady_now();
    clients->next = directory->visit(directory, clients->next, list_client, &page);
  } while (clients->next && has_room(&page));
  return page.code;
}

// Dropping

struct dropping {
  td_call *call;
  td_bytes drafts; // An array of the ids of the client's drafts.
  td_code code;
};

static void keep_draft_id(struct dropping *self, uint64_t id) {
  if (id && self->code == TD_OK)
    self->code = td_bytes_append(&self->drafts, &id, sizeof id, &self->call->error);
}

static void keep_written_draft(void *dropping, const td_activity *activity) {
  keep_draft_id(dropping, activity->draft);
}

// The audit records whom the drop was of.
static td_code note_deed(td_call *call, const td_peer_record *record) {
  if (!call->service->audit.wants_changes) return TD_OK;
  char text[512];
  snprintf(text, sizeof text, "client %" PRIu64 ": %s", record->id, record->description.text);
  call->deed.name = td_arena_copy(&call->arena, text, strlen(text), &call->error);
  return call->deed.name ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static bool prepare_drop(void *dropping, const td_peer_record *record) {
  struct dropping *self = dropping;
  if (record->peer == self->call->peer)
    self->code = td_fail(&self->call->error, TD_INVALID_ARGUMENT,
                         "client %" PRIu64 " is this very connection", record->id);
  if (self->code == TD_OK) self->code = note_deed(self->call, record);
  keep_draft_id(self, record->notes->draft);
  if (record->session) td_session_describe(record->session, keep_written_draft, self);
  return self->code == TD_OK;
}

// Otherwise the drafts would keep their room, and the client would resume them.
static void abort_drafts(td_store *store, const td_bytes *drafts) {
  const uint64_t *ids = (const uint64_t *)drafts->data;
  for (size_t i = 0; i < drafts->size / sizeof *ids; i++) {
    td_draft *draft;
    if (td_draft_find(store, ids[i], &draft, &(td_commit){0}, NULL) || !draft) continue;
    td_draft_abort(draft, "its client was dropped");
    td_draft_release(draft);
  }
}

td_code td_handle_drop_client(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (!call->may_block) return queue_for_directory(call);
  uint64_t id = ((const Tensord__V1__DropClientRequest *)message)->id;
  struct dropping self = {call, {.allocator = call->arena.allocator}, TD_OK};
  td_directory *directory = call->service->directory;
  if (!directory->drop(directory, id, prepare_drop, &self))
    return td_fail(&call->error, TD_NOT_FOUND, "there is no client %" PRIu64, id);
  if (self.code == TD_OK) abort_drafts(call->service->store, &self.drafts);
  td_bytes_fini(&self.drafts);
  return self.code;
}
