#include "service/grpc/exchange.h"

#include "base/clock.h"
#include "base/memory/allocator.h"
#include "base/memory/pool.h"
#include "base/numbers.h"
#include "base/queue.h"
#include "base/text.h"
#include "base/timeout.h"
#include "service/grpc/methods.h"
#include "service/monitor/monitor.h"

enum {
  FEW_CALLS = 16,  // A connection with more gives way when memory is short.
  MAX_WORKING = 8, // One connection must not keep the workers from the others.
};

typedef struct td_rpc_exchange {
  td_stream stream;
  td_exchanges *group;
  LIST_ENTRY(td_rpc_exchange) link;
  TAILQ_ENTRY(td_rpc_exchange) ready_link; // This and the next are under the group's lock.
  bool is_ready;
  TAILQ_ENTRY(td_rpc_exchange) queued_link;
  bool is_queued;  // For a worker.
  bool is_working; // The rpc and the outbox belong to a worker.
  bool is_closed;  // The stream has gone.
  bool has_all_input;
  uint64_t received;
  td_queue stash;    // Input that came while the rpc could not take it.
  uint64_t deadline; // The client's. This and the next are on td_steady_now's clock.
  uint64_t wake_time;
  td_timeout stall; // Any progress stops it.
  td_job job;
  td_activity_copy before_job;
  td_allocator *allocator;
  size_t allocated;
  td_rpc rpc;
  max_align_t state[];
} td_rpc_exchange;

static void set_ready(td_rpc_exchange *self, bool is_ready) {
  td_exchanges *group = self->group;
  pthread_mutex_lock(&group->lock);
  if (is_ready && !self->is_ready) TAILQ_INSERT_TAIL(&group->ready, self, ready_link);
  if (!is_ready && self->is_ready) TAILQ_REMOVE(&group->ready, self, ready_link);
  self->is_ready = is_ready;
  pthread_mutex_unlock(&group->lock);
}

static void set_queued(td_rpc_exchange *self, bool is_queued) {
  if (is_queued && !self->is_queued) TAILQ_INSERT_TAIL(&self->group->queued, self, queued_link);
  if (!is_queued && self->is_queued) TAILQ_REMOVE(&self->group->queued, self, queued_link);
  self->is_queued = is_queued;
}

static void wake(void *exchange) {
  td_rpc_exchange *self = exchange;
  set_ready(self, true);
  self->group->peer->ops->wake(self->group->peer);
}

static void set_times(td_rpc_exchange *self, bool awaits_peer, uint64_t wake_time) {
  td_exchanges *group = self->group;
  if (!awaits_peer)
    self->stall = TD_NO_TIMEOUT;
  else if (!td_timeout_is_running(self->stall))
    self->stall = td_timeout_start(td_steady_now(), group->service->stall_timeout);
  self->wake_time = wake_time;
  if (self->rpc.step != TD_RPC_OVER)
    td_call_rest(&self->rpc.call, awaits_peer, self->received + self->stream.outbox.total);
  group->next_check =
      td_min(td_min(group->next_check, self->deadline), td_min(self->stall.due, self->wake_time));
}

// Ending

static bool is_cancelled(const td_rpc_exchange *self) {
  return self->rpc.call.is_cancelled;
}

// Frees all that it can; a worker's part follows when the worker is done.
static void abandon(td_rpc_exchange *self, td_code code) {
  self->rpc.call.is_cancelled = true;
  self->deadline = self->wake_time = UINT64_MAX;
  self->stall = TD_NO_TIMEOUT;
  td_queue_fini(&self->stash);
  set_queued(self, false);
  if (self->is_working) return;
  td_rpc_end(&self->rpc, code);
  td_outbox_fini(&self->stream.outbox);
  if (!self->is_closed) return;
  set_ready(self, false);
  LIST_REMOVE(self, link);
  self->group->count--;
  td_deallocate(self->allocator, self, self->allocated);
}

static void finish(td_rpc_exchange *self) {
  td_queue_fini(&self->stash);
  if (!self->stream.is_finished)
    td_http2_finish(self->group->http2, &self->stream, self->rpc.code,
                    self->rpc.call.error.message);
  set_times(self, true, UINT64_MAX);
}

// The status cannot overtake replies that the peer is not reading, so then the stream is reset.
static void fail(td_rpc_exchange *self, td_code code, const td_error *cause) {
  if (self->stream.is_finished || self->is_working || !td_outbox_is_empty(&self->stream.outbox)) {
    td_http2_cancel(self->group->http2, &self->stream);
    abandon(self, code);
    return;
  }
  self->deadline = UINT64_MAX;
  self->stall = TD_NO_TIMEOUT;
  self->rpc.call.error = *cause;
  td_rpc_end(&self->rpc, code);
  finish(self);
}

// Going on

static td_activity_state state_of(const td_rpc_exchange *self) {
  if (self->is_working || self->is_queued) return TD_WORKING;
  return td_timeout_is_running(self->stall) ? TD_MOVING : TD_WAITING;
}

static td_call_parts parts_of(const td_rpc_exchange *self) {
  const td_rpc *rpc = &self->rpc;
  td_call_parts parts = {.state = state_of(self), .unsent = td_outbox_size(&self->stream.outbox)};
  if (rpc->step == TD_RPC_BODY) {
    parts.message_size = td_load_big_endian(rpc->prefix + 1, TD_GRPC_PREFIX_SIZE - 1);
    parts.message_left = rpc->left;
  }
  if (rpc->method->find_parts) rpc->method->find_parts(rpc, &parts);
  return parts;
}

static void start_work(td_rpc_exchange *self) {
  td_exchanges *group = self->group;
  td_http2_flush(group->http2, &self->stream);
  set_times(self, false, UINT64_MAX);
  set_queued(self, group->working == MAX_WORKING);
  if (self->is_queued) return;
  self->is_working = self->stream.is_paused = true;
  group->working++;
  td_call_parts parts = parts_of(self);
  td_activity_copy_init(&self->before_job, &self->rpc.call, &parts);
  td_call_start_job(&self->rpc.call, &self->job);
}

static void settle(td_rpc_exchange *self, td_rpc_need need) {
  if (need == TD_NEEDS_REQUEST && self->rpc.method->rest) self->rpc.method->rest(&self->rpc);
  bool is_idle = need == TD_NEEDS_REQUEST || need == TD_NEEDS_WAKING;
  if (is_idle && self->group->is_draining)
    td_rpc_end(&self->rpc,
               td_fail(&self->rpc.call.error, TD_UNAVAILABLE, "the daemon is stopping"));
  if (self->rpc.step == TD_RPC_OVER) {
    finish(self);
  } else if (need == TD_NEEDS_WORK) {
    start_work(self);
  } else {
    td_http2_flush(self->group->http2, &self->stream);
    set_times(self, !is_idle || !td_outbox_is_empty(&self->stream.outbox),
              td_rpc_wake_time(&self->rpc, need));
  }
}

// Returns how much of the input the rpc took.
static size_t offer(td_rpc_exchange *self, td_span input, bool is_last, td_rpc_need *out_need) {
  size_t size = input.size;
  *out_need = td_rpc_advance(&self->rpc, &input, is_last);
  if (size > input.size) td_http2_consume(self->group->http2, &self->stream, size - input.size);
  return size - input.size;
}

static void cut_off(td_rpc_exchange *self, const char *why) {
  td_error cause;
  td_error_set(&cause, "%s", why);
  td_peer *peer = self->group->peer;
  peer->ops->report_stall(peer, &cause);
  fail(self, TD_DEADLINE_EXCEEDED, &cause);
}

static void drive(td_rpc_exchange *self) {
  if (self->is_working || is_cancelled(self)) return;
  const char *why_ended = self->rpc.call.transfer.why_ended;
  if (why_ended) {
    cut_off(self, why_ended);
    return;
  }
  td_rpc_need need;
  do {
    td_span input = td_queue_peek(&self->stash);
    bool is_last = self->has_all_input && input.size == self->stash.size;
    td_queue_drop(&self->stash, offer(self, input, is_last, &need));
  } while (self->stash.size > 0 && (need == TD_NEEDS_INPUT || need == TD_NEEDS_REQUEST));
  settle(self, need);
}

static void do_work(void *exchange) {
  td_rpc_work(&((td_rpc_exchange *)exchange)->rpc);
}

static void end_work(void *exchange) {
  td_rpc_exchange *self = exchange;
  self->is_working = false;
  self->group->working--;
  td_activity_copy_fini(&self->before_job, self->group->service);
  if (is_cancelled(self)) {
    abandon(self, TD_CANCELLED);
    return;
  }
  self->stream.is_paused = false;
  set_ready(self, true);
}

// Opening

static void note_admission(td_exchanges *group, bool is_admitted) {
  group->has_admitted |= is_admitted;
  group->is_turned_away = !group->has_admitted;
  if (!is_admitted) td_http2_go_away(group->http2);
}

static void serve_monitor(td_rpc_exchange *self, const td_http2_head *head) {
  td_exchanges *group = self->group;
  td_bytes text = {.allocator = self->allocator};
  bool is_admitted;
  td_http_response response =
      td_monitor_answer(group->service, group->peer, &head->request, &text, &is_admitted);
  if (is_admitted && td_span_is(head->request.method, "POST")) {
    text.size = 0;
    response =
        td_monitor_say("415 Unsupported Media Type", "a POST must be application/grpc", &text);
  }
  td_http2_respond(group->http2, &self->stream, &response);
  td_bytes_fini(&text);
  td_rpc_end(&self->rpc, TD_OK);
  finish(self);
  // At the limit on connections it has had its answer, but no place.
  note_admission(group, is_admitted && group->peer->allocator);
}

static td_code start_rpc(td_rpc_exchange *self, const td_http2_head *head,
                         const td_method *method) {
  td_error *error = &self->rpc.call.error;
  if (head->is_too_large)
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "the call's metadata passes the limit of %d bytes",
                   TD_MAX_HEADER_LIST_SIZE);
  if (!method)
    return td_fail(error, TD_UNIMPLEMENTED, "tensord has no method %s",
                   td_quote_span(head->request.path).text);
  TD_TRY(td_peer_notes_set_name(&self->group->peer->notes, head->client_name, error));
  uint64_t timeout;
  TD_TRY(td_grpc_parse_timeout(head->timeout, &timeout, error));
  if (timeout == 0) return td_fail(error, TD_DEADLINE_EXCEEDED, "the call's deadline has passed");
  self->deadline = td_add(self->rpc.call.started, timeout);
  return td_rpc_start(&self->rpc, method, head->encoding, self->state);
}

static void serve_grpc(td_rpc_exchange *self, const td_http2_head *head, const td_method *method) {
  td_call *call = &self->rpc.call;
  call->waker = (td_waker){wake, self};
  call->credentials = call->peer->ops->make_credentials(head->request.token);
  call->credentials.is_optional = !call->credentials.has_token && method && method->answer_stranger;
  td_call_begin(call, method ? method->kind : TD_OP_OTHER);
  td_code admission = td_call_admit(call);
  self->stream.outbox.bytes.allocator = call->peer->allocator;
  td_code code = admission ? admission : start_rpc(self, head, method);
  if (admission == TD_UNAUTHENTICATED && method && call->credentials.is_optional)
    td_rpc_end(&self->rpc, method->answer_stranger(&self->rpc));
  else if (code)
    td_rpc_end(&self->rpc, code);
  drive(self);
  note_admission(self->group, admission == TD_OK);
}

static bool must_give_way(const td_exchanges *group) {
  return group->count > FEW_CALLS && td_pool_is_short(group->service->pool);
}

// The events

// Streams that were reset while a worker had them still count.
static td_stream *on_open(void *exchanges, int32_t id, const td_http2_head *head) {
  td_exchanges *group = exchanges;
  if (group->count == TD_MAX_STREAMS || must_give_way(group)) return NULL;
  bool is_grpc =
      td_span_is(head->request.method, "POST") && td_grpc_is_content_type(head->content_type);
  const td_method *method = is_grpc ? td_method_find(group->service, head->request.path) : NULL;
  size_t size = sizeof(td_rpc_exchange) + (method ? method->state_size : 0);
  td_rpc_exchange *self = td_allocate_zeroed(group->peer->allocator, size, NULL);
  if (!self) return NULL;
  self->stream = (td_stream){.id = id, .outbox.bytes.allocator = group->peer->allocator};
  self->group = group;
  self->deadline = UINT64_MAX;
  self->stall = TD_NO_TIMEOUT;
  self->job = (td_job){.run = do_work, .done = end_work, .subject = self};
  self->allocator = group->peer->allocator;
  self->allocated = size;
  self->rpc.outbox = &self->stream.outbox;
  td_call_init(&self->rpc.call, group->service, group->peer);
  LIST_INSERT_HEAD(&group->all, self, link);
  group->count++;
  if (is_grpc)
    serve_grpc(self, head, method);
  else
    serve_monitor(self, head);
  return &self->stream;
}

static bool takes_input(td_rpc_exchange *self) {
  if (self->stream.is_finished || is_cancelled(self)) return false;
  if (!must_give_way(self->group)) return true;
  fail(self, TD_RESOURCE_EXHAUSTED,
       &(td_error){"memory is short, and this connection has many calls"});
  return false;
}

// A worker may be making room for this very call, so what comes meanwhile draws on the overdraft.
static td_code stash(td_rpc_exchange *self, td_span data, td_error *error) {
  if (data.size == 0) return TD_OK;
  td_pool *pool = self->group->service->pool;
  td_allocator *overdraft = td_pool_overdraft_allocator(pool);
  if (self->stash.size == 0)
    self->stash.allocator =
        self->is_working || self->is_queued ? overdraft : td_pool_allocator(pool);
  if (self->stash.allocator == overdraft && td_pool_is_short(pool))
    return td_fail(error, TD_RESOURCE_EXHAUSTED, "memory is short");
  return td_queue_add(&self->stash, data, error);
}

static void on_data(td_stream *stream, td_span data) {
  td_rpc_exchange *self = (td_rpc_exchange *)stream;
  if (!takes_input(self)) return;
  self->received += data.size;
  if (!self->is_working && self->stash.size == 0) {
    td_rpc_need need;
    self->stall = TD_NO_TIMEOUT;
    td_span_take(&data, offer(self, data, false, &need));
    self->group->message_left = need == TD_NEEDS_INPUT ? self->rpc.left : 0;
    settle(self, need);
    if (stream->is_finished || is_cancelled(self)) return;
  }
  td_error cause;
  td_code code = stash(self, data, &cause);
  if (code) fail(self, td_wrap(&cause, code, "cannot hold the request"), &cause);
}

static void on_end(td_stream *stream) {
  td_rpc_exchange *self = (td_rpc_exchange *)stream;
  self->has_all_input = true;
  if (takes_input(self)) drive(self);
}

static void on_sent(td_stream *stream) {
  td_rpc_exchange *self = (td_rpc_exchange *)stream;
  self->stall = TD_NO_TIMEOUT;
  set_ready(self, true);
}

static void on_close(td_stream *stream) {
  td_rpc_exchange *self = (td_rpc_exchange *)stream;
  self->is_closed = true;
  abandon(self, TD_CANCELLED);
}

const td_http2_events td_exchange_events = {
    .open = on_open, .data = on_data, .end = on_end, .sent = on_sent, .close = on_close};

// All of them

void td_exchanges_init(td_exchanges *exchanges, const td_service *service, td_peer *peer) {
  *exchanges = (td_exchanges){.service = service,
                              .peer = peer,
                              .next_check = UINT64_MAX,
                              .lock = PTHREAD_MUTEX_INITIALIZER};
  TAILQ_INIT(&exchanges->ready);
  TAILQ_INIT(&exchanges->queued);
}

static void check_time(td_rpc_exchange *self, uint64_t now) {
  td_exchanges *group = self->group;
  td_error cause;
  if (self->deadline <= now) {
    fail(self, td_fail(&cause, TD_DEADLINE_EXCEEDED, "the call's deadline has passed"), &cause);
  } else if (td_timeout_has_run_out(&self->stall, now)) {
    td_error_set(&cause, "the request stalled: no more of it came for %g s",
                 (double)group->service->stall_timeout / 1000);
    fail(self, TD_DEADLINE_EXCEEDED, &cause);
  } else if (self->wake_time <= now) {
    drive(self);
  } else {
    group->next_check =
        td_min(td_min(group->next_check, self->deadline), td_min(self->stall.due, self->wake_time));
  }
}

static td_rpc_exchange *take_ready(td_exchanges *group) {
  pthread_mutex_lock(&group->lock);
  td_rpc_exchange *first = TAILQ_FIRST(&group->ready);
  pthread_mutex_unlock(&group->lock);
  if (first) set_ready(first, false);
  return first;
}

bool td_exchanges_run(td_exchanges *exchanges) {
  size_t count = 0;
  for (td_rpc_exchange *self;
       exchanges->working < MAX_WORKING && (self = TAILQ_FIRST(&exchanges->queued)); count++) {
    set_queued(self, false);
    drive(self);
  }
  for (td_rpc_exchange *self; count < 2 * exchanges->count && (self = take_ready(exchanges));
       count++)
    drive(self);
  return count > 0;
}

void *td_exchanges_window(td_exchanges *exchanges, size_t *out_size) {
  size_t frame_left;
  td_rpc_exchange *self = (td_rpc_exchange *)td_http2_next_data(exchanges->http2, &frame_left);
  if (!self || self->is_working || self->stash.size > 0) return NULL;
  void *place = td_rpc_window(&self->rpc, out_size);
  *out_size = td_min(*out_size, frame_left);
  return place;
}

void td_exchanges_describe(const td_exchanges *exchanges, td_activity_visitor *visit,
                           void *context) {
  for (const td_rpc_exchange *self = LIST_FIRST(&exchanges->all); self;
       self = LIST_NEXT(self, link)) {
    if (self->is_working) {
      td_activities_visit(self->before_job.activities, visit, context);
    } else if (self->rpc.step != TD_RPC_OVER) {
      td_call_parts parts = parts_of(self);
      td_activities activities = td_call_activities(&self->rpc.call, &parts);
      td_activities_visit(&activities, visit, context);
    }
  }
}

void td_exchanges_check_times(td_exchanges *exchanges) {
  uint64_t now = td_steady_now();
  if (now < exchanges->next_check) return;
  exchanges->next_check = UINT64_MAX;
  for (td_rpc_exchange *self = LIST_FIRST(&exchanges->all); self; self = LIST_NEXT(self, link))
    check_time(self, now);
}

void td_exchanges_drain(td_exchanges *exchanges) {
  exchanges->is_draining = true;
  td_http2_go_away(exchanges->http2);
  for (td_rpc_exchange *self = LIST_FIRST(&exchanges->all); self; self = LIST_NEXT(self, link))
    drive(self);
}

void td_exchanges_close(td_exchanges *exchanges) {
  for (td_rpc_exchange *self = LIST_FIRST(&exchanges->all), *next; self; self = next) {
    next = LIST_NEXT(self, link);
    td_http2_end_loan(exchanges->http2, &self->stream);
    on_close(&self->stream);
  }
  exchanges->next_check = UINT64_MAX;
}
