#include "service/follow/follower.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/numbers.h"
#include "base/text.h"
#include "service/message.h"

static void escape_field(ProtobufCBinaryData field, char *out_text, size_t capacity) {
  td_span text = td_span_of_field(field);
  td_escape((const char *)text.data, text.size, out_text, capacity);
}

td_address_text td_address_text_of(ProtobufCBinaryData field) {
  td_address_text address;
  escape_field(field, address.text, sizeof address.text);
  return address;
}

// Progress

static uint64_t hash_name(const char *name) {
  return td_hash(name, strlen(name), 0);
}

const td_mark *td_follow_progress_find(const td_follow_progress *progress, uint64_t life) {
  for (size_t i = 0; i < progress->mark_count; i++) {
    if (progress->marks[i].life == life) return &progress->marks[i];
  }
  return NULL;
}

bool td_follow_progress_add_mark(td_follow_progress *progress, td_mark mark) {
  const td_mark *old = td_follow_progress_find(progress, mark.life);
  if (!old && progress->mark_count == TD_MAX_UPSTREAM) return false;
  if (old) mark.position = td_max(mark.position, old->position);
  progress->marks[old ? (size_t)(old - progress->marks) : progress->mark_count++] = mark;
  return true;
}

bool td_follow_progress_add_lack(td_follow_progress *progress, const char *name, uint64_t version) {
  if (progress->lack_count == TD_MAX_LACKS) return false;
  progress->lacks[progress->lack_count++] = (struct td_lack){hash_name(name), version};
  return true;
}

void td_follow_progress_merge(td_follow_progress *progress, const td_follow_progress *other) {
  bool fits = progress->lack_count + other->lack_count <= TD_MAX_LACKS;
  for (size_t i = 0; fits && i < other->lack_count; i++)
    progress->lacks[progress->lack_count++] = other->lacks[i];
  for (const td_mark *mark = other->marks; mark < other->marks + other->mark_count; mark++)
    td_follow_progress_add_mark(progress, (td_mark){mark->life, fits ? mark->position : 0});
}

bool td_follow_progress_has(const td_follow_progress *progress, td_mark mark, const char *name,
                            uint64_t version) {
  const td_mark *reached = td_follow_progress_find(progress, mark.life);
  if (!reached || reached->position < mark.position) return false;
  for (size_t i = 0; i < progress->lack_count; i++) {
    const struct td_lack *lack = &progress->lacks[i];
    if (lack->version < version && lack->name_hash == hash_name(name)) return false;
  }
  return true;
}

// Prefixes

void td_prefix_hashes_add(td_prefix_hashes *prefixes, const char *prefix) {
  prefixes->items[prefixes->count++] = (struct td_prefix_hash){strlen(prefix), hash_name(prefix)};
}

bool td_prefix_hashes_cover(const td_prefix_hashes *prefixes, const char *name) {
  size_t length = strlen(name);
  for (size_t i = 0; i < prefixes->count; i++) {
    const struct td_prefix_hash *prefix = &prefixes->items[i];
    if (prefix->size <= length && td_hash(name, prefix->size, 0) == prefix->hash) return true;
  }
  return prefixes->count == 0;
}

uint64_t td_prefix_hashes_sum(const td_prefix_hashes *prefixes) {
  uint64_t sum = 0;
  for (size_t i = 0; i < prefixes->count; i++)
    sum += prefixes->items[i].hash;
  return sum;
}

// Messages. Hosts share no clock, so a time travels as an age.

static uint64_t age_of(uint64_t time) {
  return time ? (td_steady_now() - time) / 1000 + 1 : 0;
}

static uint64_t time_of(uint64_t age_ms) {
  uint64_t now = td_steady_now();
  return age_ms ? now - td_min(td_multiply(age_ms - 1, 1000), now - 1) : 0;
}

uint64_t td_follower_lag_ms(const td_follower *follower) {
  return age_of(follower->behind_since);
}

td_code td_follow_progress_read(const Tensord__V1__Progress *message,
                                td_follow_progress *out_progress, td_error *error) {
  out_progress->mark_count = out_progress->lack_count = 0;
  if (!message) return TD_OK;
  if (message->n_marks > TD_MAX_UPSTREAM || message->n_lacks > TD_MAX_LACKS)
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "a follower's progress can have at most %d marks and %d lacks", TD_MAX_UPSTREAM,
                   TD_MAX_LACKS);
  for (size_t i = 0; i < message->n_marks; i++)
    td_follow_progress_add_mark(out_progress,
                                (td_mark){message->marks[i]->life, message->marks[i]->position});
  for (size_t i = 0; i < message->n_lacks; i++)
    out_progress->lacks[out_progress->lack_count++] =
        (struct td_lack){message->lacks[i]->name_hash, message->lacks[i]->version};
  return TD_OK;
}

td_code td_follower_read(const Tensord__V1__Follower *message, td_follower *out_follower,
                         td_error *error) {
  if (!message->life || message->n_prefixes > TD_MAX_FOLLOWED_PREFIXES)
    return td_fail(error, TD_INVALID_ARGUMENT, "a follower needs a life, and at most %d prefixes",
                   TD_MAX_FOLLOWED_PREFIXES);
  *out_follower = (td_follower){.life = message->life,
                                .source_life = message->source_life,
                                .name = td_address_text_of(message->name),
                                .source = td_address_text_of(message->source),
                                .relay = td_address_text_of(message->relay),
                                .offers_relay = message->offers_relay,
                                .is_connected = message->is_connected,
                                .is_ready = message->is_ready,
                                .is_failing = message->is_failing,
                                .behind_since = time_of(message->lag_ms),
                                .failed_at = time_of(message->error_age_ms),
                                .prefixes.count = message->n_prefixes};
  escape_field(message->error, out_follower->error.message, sizeof out_follower->error.message);
  for (size_t i = 0; i < message->n_prefixes; i++)
    out_follower->prefixes.items[i] =
        (struct td_prefix_hash){message->prefixes[i]->size, message->prefixes[i]->hash};
  return td_follow_progress_read(message->progress, &out_follower->progress, error);
}

Tensord__V1__Progress *td_follow_progress_write(const td_follow_progress *progress, td_arena *arena,
                                                td_error *error) {
  Tensord__V1__Progress *message =
      td_message_create(&tensord__v1__progress__descriptor, arena, error);
  if (!message) return NULL;
  message->marks =
      td_messages_create(&tensord__v1__mark__descriptor, progress->mark_count, arena, error);
  message->lacks =
      td_messages_create(&tensord__v1__lack__descriptor, progress->lack_count, arena, error);
  if (!message->marks || !message->lacks) return NULL;
  for (size_t i = 0; i < progress->mark_count; i++) {
    message->marks[i]->life = progress->marks[i].life;
    message->marks[i]->position = progress->marks[i].position;
  }
  for (size_t i = 0; i < progress->lack_count; i++) {
    message->lacks[i]->name_hash = progress->lacks[i].name_hash;
    message->lacks[i]->version = progress->lacks[i].version;
  }
  message->n_marks = progress->mark_count;
  message->n_lacks = progress->lack_count;
  return message;
}

static bool write_for_report(const td_follower *follower, Tensord__V1__Follower *message,
                             td_arena *arena, td_error *error) {
  message->n_prefixes = follower->prefixes.count;
  message->prefixes =
      td_messages_create(&tensord__v1__prefix_hash__descriptor, message->n_prefixes, arena, error);
  for (size_t i = 0; message->prefixes && i < message->n_prefixes; i++) {
    message->prefixes[i]->size = (uint32_t)follower->prefixes.items[i].size;
    message->prefixes[i]->hash = follower->prefixes.items[i].hash;
  }
  message->progress = td_follow_progress_write(&follower->progress, arena, error);
  return message->prefixes && message->progress;
}

Tensord__V1__Follower *td_follower_write(const td_follower *follower, bool is_for_report,
                                         td_arena *arena, td_error *error) {
  Tensord__V1__Follower *message =
      td_message_create(&tensord__v1__follower__descriptor, arena, error);
  if (!message || td_copy_text_field(follower->name.text, arena, &message->name, error) ||
      td_copy_text_field(follower->source.text, arena, &message->source, error) ||
      td_copy_text_field(follower->relay.text, arena, &message->relay, error) ||
      td_copy_text_field(follower->error.message, arena, &message->error, error))
    return NULL;
  message->life = follower->life;
  message->source_life = follower->source_life;
  message->offers_relay = follower->offers_relay;
  message->is_connected = follower->is_connected;
  message->is_ready = follower->is_ready;
  message->is_failing = follower->is_failing;
  message->lag_ms = td_follower_lag_ms(follower);
  message->error_age_ms = age_of(follower->failed_at);
  return !is_for_report || write_for_report(follower, message, arena, error) ? message : NULL;
}
