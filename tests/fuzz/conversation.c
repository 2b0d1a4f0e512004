#include "tests/fuzz/conversation.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/memory/pool.h"
#include "runtime/service/extension.h"
#include "runtime/service/functions/table.h"
#include "service/follow/following.h"

enum {
  MOST_HEARD = 16 << 10,
  PATIENCE = 2,
  PAUSE_MILLISECONDS = 2,
  HOUR_IN_MILLISECONDS = 3600000
};

// The peer

static void wake(void *self) {
  bell_ring(&((conversation *)self)->bell);
}

static bool is_gone(td_peer *peer) {
  (void)peer;
  return false;
}

static td_credentials make_credentials(td_span token) {
  return (td_credentials){.has_token = token.size > 0};
}

static const char *const every_name[] = {""};
static const td_principal reader = {
    .name = "reader", .has_every_name = {true}, .prefixes = {{every_name, 1}}};

static const char *const few_names[] = {"1", "a", "f"};
static const td_principal team = {
    .name = "team", .view = 1, .prefixes = {{few_names, 3}, {few_names, 2}}};

static td_code admit(td_peer *peer, td_credentials *credentials, td_error *error) {
  unsigned mood = ((conversation *)peer)->mood;
  if (mood & MOOD_STRANGER && !credentials->has_token)
    return td_fail(error, TD_UNAUTHENTICATED, "a token is needed");
  credentials->principal = !(mood & MOOD_READ_ONLY) ? &td_trusted_peer
                           : mood & MOOD_PREFIXED   ? &team
                                                    : &reader;
  return TD_OK;
}

static void start_job(td_peer *peer, td_job *job) {
  append(&((conversation *)peer)->jobs, &job, sizeof job);
}

static void report_stall(td_peer *peer, const td_error *cause) {
  (void)peer;
  assert_true(*cause->message);
}

// The loop

static void finish_job(conversation *self) {
  td_job *job;
  self->jobs.size -= sizeof job;
  memcpy(&job, self->jobs.data + self->jobs.size, sizeof job);
  job->run(job->subject);
  job->done(job->subject);
}

static void hear(conversation *self) {
  td_span spans[TD_OUTBOX_SPANS];
  td_session_output(self->session, spans);
  td_span next = spans[spans[0].size == 0];
  assert_true(next.size > 0);
  bool is_kept = self->heard.size < MOST_HEARD;
  if (is_kept && random_below(&self->seed, 2)) next.size = next_piece(&self->seed, next.size);
  if (is_kept) append(&self->heard, next.data, td_min(next.size, MOST_HEARD));
  td_session_wrote(self->session, next.size);
}

// Does one thing that needs no input, and returns false if there is none.
static bool step(conversation *self) {
  unsigned wants = td_session_wants(self->session);
  td_tensor_pull *pull;
  if (wants & TD_WANTS_OUTPUT && !(self->mood & MOOD_DEAF)) {
    hear(self);
    return true;
  }
  // A session that wants nothing can only wait for its job.
  if (self->jobs.size > 0 && (!wants || !(self->mood & MOOD_BUSY)))
    finish_job(self);
  else if ((pull = td_inbox_take(self->pullers.inboxes)))
    self->on_pull(self, pull);
  else if (!bell_has_rung(&self->bell))
    return false;
  td_session_resume(self->session);
  return true;
}

static void settle(conversation *self) {
  while (self->session && step(self)) {
  }
}

static void pause_for_waking(conversation *self) {
  if (!self->session || self->patience == 0) return;
  if (!bell_wait_for(&self->bell, PAUSE_MILLISECONDS)) self->patience--;
  td_session_resume(self->session);
  settle(self);
}

static bool wants(const conversation *self, unsigned what) {
  return self->session && td_session_wants(self->session) & what;
}

static void say_piece(conversation *self, td_span *bytes) {
  size_t room;
  void *window = td_session_window(self->session, &room);
  size_t size = window && room ? td_min(room, bytes->size) : bytes->size;
  if (!(self->mood & MOOD_WHOLE)) size = next_piece(&self->seed, size);
  const void *piece = td_span_take(bytes, size).data;
  if (window && room) {
    td_session_receive(self->session, memcpy(window, piece, size), size);
    return;
  }
  // The loop's buffer does not outlast the call.
  void *copy = memcpy(malloc(size), piece, size);
  td_pool_begin_burst(self->service.pool);
  td_session_receive(self->session, copy, size);
  td_pool_end_burst();
  free(copy);
}

void conversation_say(conversation *self, td_span bytes) {
  if (!self->session && bytes.size > 0) {
    self->first_byte = bytes.data[0];
    assert_ok(td_session_create(&self->service, &self->peer, bytes, &self->session, &last_error));
  }
  while (bytes.size > 0) {
    if (wants(self, TD_WANTS_WAKING)) pause_for_waking(self);
    if (!wants(self, TD_WANTS_INPUT)) return;
    say_piece(self, &bytes);
    settle(self);
  }
}

static void set_mood(conversation *self, td_span flags) {
  self->mood = flags.size ? flags.data[0] : 0;
  if (self->session && self->mood & MOOD_STOPPING && !self->is_drained) {
    self->is_drained = true;
    td_session_drain(self->session);
  }
  settle(self);
}

// A peer that does not read is given up.
static void hang_up(conversation *self) {
  if (!self->session) return;
  if (wants(self, TD_WANTS_WAKING)) pause_for_waking(self);
  if (self->mood & MOOD_DEAF) td_session_give_up(self->session, &(td_error){"it has stalled"});
  if (wants(self, TD_WANTS_INPUT | TD_WANTS_WAKING)) td_session_end_input(self->session);
  self->mood &= ~(unsigned)(MOOD_DEAF | MOOD_BUSY);
  settle(self);
  while (wants(self, TD_WANTS_INPUT | TD_WANTS_WAKING) && !wants(self, TD_WANTS_CLOSE)) {
    td_session_end_input(self->session);
    settle(self);
  }
  assert_true(wants(self, TD_WANTS_CLOSE));
}

void conversation_reconnect(conversation *self) {
  hang_up(self);
  td_session_destroy(self->session);
  self->session = NULL;
  self->is_drained = false;
}

void conversation_play(conversation *self, td_span input, part_player *play) {
  for (td_field part; next_part(&input, &part);) {
    if (part.number == PART_BYTES) conversation_say(self, part.bytes);
    if (part.number == PART_PAUSE) pause_for_waking(self);
    if (part.number == PART_MOOD) set_mood(self, part.bytes);
    if (part.number >= FIRST_OWN_PART) play(self, part);
  }
  hang_up(self);
}

// The service

static void refuse_pull(conversation *self, td_tensor_pull *pull) {
  (void)self;
  td_pull_end(pull, td_fail(&pull->error, TD_UNAVAILABLE, "there is no network"));
}

static void open_store(conversation *self, bool has_shm) {
  td_path folder = has_shm ? fuzz_path("shm") : (td_path){""};
  td_store_options options = {.struct_size = sizeof options,
                              .pool = self->service.pool,
                              .cpu_devices = 2,
                              .shm_dir = has_shm ? folder.text : NULL,
                              .shm_limit = FUZZ_POOL_LIMIT};
  assert_ok(td_store_create(&options, &self->service.store, &last_error));
  // It counts as stopping, so that no input waits for a transfer to stall.
  td_store_transfers(self->service.store)->is_stopping = true;
}

static void open_functions(conversation *self) {
  td_runtime runtime = {fuzz_registry(), create_executor(), td_pool_allocator(self->service.pool)};
  self->executor = runtime.executor;
  assert_ok(
      td_functions_create(runtime, self->service.store, &self->service.functions, &last_error));
}

static void ignore_warning(void *logger, const char *text) {
  (void)logger, (void)text;
}

void conversation_init(conversation *self, td_span input) {
  static const td_peer_ops ops = {wake,         is_gone, make_credentials, admit, start_job,
                                  report_stall, NULL};
  td_pool *pool = fuzz_pool();
  *self = (conversation){
      .peer = {&ops, .meter = &self->meter, .allocator = td_pool_overdraft_allocator(pool)},
      .service = {.pool = pool,
                  .metrics = &self->metrics,
                  .contexts = &self->contexts,
                  .extension = &td_runtime_extension,
                  .environment = &self->environment,
                  .stall_timeout = HOUR_IN_MILLISECONDS,
                  .warn = ignore_warning},
      .on_pull = refuse_pull,
      .metrics = {.started = td_steady_now(), .meters = &self->meter, .meter_count = 1},
      .bell = BELL_INITIALIZER,
      .seed = input.size,
      .patience = PATIENCE};
  td_contexts_init(&self->contexts, td_pool_allocator(pool));
  self->contexts.incarnation = 1; // So that an input can name it.
  open_store(self, find_part(input, PART_SHM).size > 0);
  open_functions(self);
  assert_ok(td_following_create(&self->service, &self->service.following, &last_error));
  assert_ok(td_pullers_init(&self->pullers, &self->service, &last_error));
  td_inbox_set_waker(self->pullers.inboxes, (td_waker){wake, self});
}

void conversation_fini(conversation *self) {
  td_inbox_set_waker(self->pullers.inboxes, (td_waker){0});
  td_session_destroy(self->session);
  for (td_tensor_pull *pull; (pull = td_inbox_take(self->pullers.inboxes));)
    refuse_pull(self, pull);
  td_functions_destroy(self->service.functions);
  td_contexts_clear(&self->contexts);
  td_executor_destroy(self->executor);
  td_pullers_fini(&self->pullers);
  td_following_destroy(self->service.following);
  td_store_destroy(self->service.store);
  td_bytes_fini(&self->jobs);
  td_bytes_fini(&self->heard);
}
