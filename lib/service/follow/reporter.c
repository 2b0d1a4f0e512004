// Telling a source how far this daemon and its own followers have come. The reports have a thread
// and a connection of their own, so that they go on during a long transfer.
#include "base/clock.h"
#include "service/follow/internal.h"

enum { RETRY_MICROSECONDS = 200000 };

struct report {
  td_arena arena;
  td_bytes followers; // An array of pointers to messages.
  td_error *error;
};

static td_code add_follower(void *report, const td_follower *follower) {
  struct report *self = report;
  Tensord__V1__Follower *message = td_follower_write(follower, true, &self->arena, self->error);
  if (!message) return TD_RESOURCE_EXHAUSTED;
  return td_bytes_append(&self->followers, &message, sizeof(Tensord__V1__Follower *), self->error);
}

static td_code write_report(td_follow_source *source, struct report *report,
                            uint64_t *inout_since) {
  td_following *following = source->following;
  pthread_mutex_lock(&following->lock);
  td_code code = add_follower(report, &source->state);
  if (code == TD_OK) code = td_roster_visit(&following->roster, *inout_since, add_follower, report);
  *inout_since = following->roster.changes;
  pthread_mutex_unlock(&following->lock);
  return code;
}

td_code td_source_send_report(td_follow_source *source, td_uplink *uplink, uint64_t *inout_since,
                              td_error *error) {
  struct report report = {.error = error};
  td_code code = write_report(source, &report, inout_since);
  Tensord__V1__ReportRequest request = TENSORD__V1__REPORT_REQUEST__INIT;
  request.followers = (Tensord__V1__Follower **)report.followers.data;
  request.n_followers = report.followers.size / sizeof(Tensord__V1__Follower *);
  if (code == TD_OK)
    code = td_uplink_ask(uplink, TENSORD__V1__REQUEST__KIND_REPORT, &request, error);
  if (code == TD_OK)
    code = td_uplink_read_reply(uplink, &report.arena, &(Tensord__V1__Reply *){0}, error);
  td_bytes_fini(&report.followers);
  td_arena_fini(&report.arena);
  return code;
}

// Returns once there is news or a report is due, and the source has answered this follower.
static void await_news(td_follow_source *source, uint64_t *inout_state_changes, uint64_t since) {
  td_following *following = source->following;
  uint64_t due = td_steady_now() + TD_REPORT_MICROSECONDS;
  pthread_mutex_lock(&following->lock);
  while (!following->is_stopping && td_steady_now() < due &&
         source->state_changes == *inout_state_changes && following->roster.changes == since)
    td_following_await_change(following, due);
  while (!following->is_stopping && !source->state.is_connected)
    td_following_await_change(following, td_steady_now() + TD_REPORT_MICROSECONDS);
  *inout_state_changes = source->state_changes;
  pthread_mutex_unlock(&following->lock);
}

// The thread that follows meets the same failures, and records them.
void *td_source_report(void *source) {
  td_follow_source *self = source;
  td_uplink uplink = td_uplink_like(&self->control, TD_CONTROL_PATIENCE);
  uint64_t state_changes = 0;
  uint64_t since = 0;
  for (td_error error; await_news(self, &state_changes, since), !self->following->is_stopping;) {
    td_code code = td_uplink_open(&uplink, self->address, NULL, &error);
    if (code == TD_OK) code = td_source_send_report(self, &uplink, &since, &error);
    if (code == TD_OK) continue;
    state_changes = since = 0;
    td_following_pause(self->following, RETRY_MICROSECONDS);
  }
  td_uplink_close(&uplink);
  return NULL;
}
