#include "service/session.h"

#include <inttypes.h>

#include "base/allocator.h"
#include "base/numbers.h"
#include "base/pool.h"
#include "service/requests.h"
#include "service/send.h"

enum { MANY_TENSORS = 1024 }; // Making a bundle of more is slow work.

enum state {
  FRAME,    // Reading a frame's header.
  MESSAGE,  // Collecting a request or a send header.
  OP,       // Decoding an op.
  WAIT,     // A request is waiting for a version.
  SKIP,     // Dropping the rest of a frame that has been refused.
  DESCRIBE, // Writing the pages of an answer.
  DATA,     // Writing its data.
  CLOSING,
};

enum header { NO_HEADER, HEADER_ACCEPTED, HEADER_REFUSED };

typedef void task_function(td_session *session);

struct td_session {
  enum state state;
  td_frame_reader reader;
  td_frame frame;
  uint64_t left;      // Of that frame.
  enum header header; // What came of a send header whose op has not begun.
  bool is_large;      // Whether the request or send header was.
  task_function *work;
  td_bytes message; // The frame's body, if it did not come in one piece.
  td_bytes stash;   // Input that came while we could not take it.
  size_t stash_taken;
  td_outbox outbox;
  td_decoder *decoder;
  void *unpacked; // The request or the send header.
  td_op op;
  td_send_plan plan;
  td_answer answer;
  td_call call;
};

static void end_call(td_session *session) {
  if (session->decoder) td_decoder_begin(session->decoder, 0);
  td_answer_fini(&session->answer);
  td_bytes_fini(&session->message);
  td_send_fini(&session->plan);
  td_call_reset(&session->call);
  session->is_large = false;
  if (session->state != CLOSING) session->state = session->left ? SKIP : FRAME;
}

// With no memory even for a reply, all we can do is hang up.
static void hang_up_on_failure(td_session *session, td_code code) {
  if (code) session->state = CLOSING;
}

// A refusal goes out at once, ahead of the rest of its frame.
static void reply(td_session *session, td_code code) {
  if (code) td_call_refuse(&session->call, code);
  if (code && session->frame.type == TD_FRAME_SEND_HEADER) session->header = HEADER_REFUSED;
  hang_up_on_failure(session,
                     td_outbox_add_message(&session->outbox, &session->call.reply.base, NULL));
  end_call(session);
}

static void reply_and_close(td_session *session, td_code code) {
  reply(session, code);
  session->state = CLOSING;
}

static void run(td_session *session, task_function *task, bool is_slow) {
  if (is_slow)
    session->work = task;
  else
    task(session);
}

// The tasks. Each runs on the loop or on a worker, and one that would block moves to a worker.

static void prepare_send(td_session *session) {
  td_code code = td_send_prepare(&session->call, session->unpacked, &session->plan);
  session->header = HEADER_ACCEPTED;
  session->state = FRAME;
  if (code == TD_WOULD_BLOCK)
    session->work = prepare_send;
  else if (code)
    reply(session, code);
}

static void handle_request(td_session *session) {
  td_code code = td_request_handle(&session->call, session->unpacked, &session->answer);
  if (code) td_answer_fini(&session->answer);
  if (code == TD_WOULD_BLOCK)
    session->work = handle_request;
  else if (code == TD_WOULD_WAIT)
    session->state = WAIT;
  else if (session->answer.selection.bundle)
    session->state = DESCRIBE;
  else
    reply(session, code);
}

static void handle_message(td_session *session, td_span body) {
  bool is_request = session->frame.type == TD_FRAME_REQUEST;
  td_code code = td_call_unpack(&session->call,
                                is_request ? &tensord__v1__request__descriptor
                                           : &tensord__v1__send_header__descriptor,
                                body, &session->unpacked);
  td_bytes_fini(&session->message);
  if (code)
    reply(session, code);
  else
    (is_request ? handle_request : prepare_send)(session);
}

static void handle_collected_message(td_session *session) {
  handle_message(session, (td_span){session->message.data, session->message.size});
}

static void resume_decoder(td_session *session) {
  td_code code = td_decoder_resume(session->decoder, &session->call.error);
  if (code) reply(session, code);
}

static void flush_stage(td_session *session) {
  td_code code = td_upload_flush(&session->plan.upload, &session->call.error);
  if (code) reply(session, code);
}

static void commit_op(td_session *session) {
  td_call *call = &session->call;
  td_code code = td_send_commit(call, &session->plan, &session->op);
  if (code == TD_WOULD_BLOCK) {
    session->work = commit_op;
  } else if (code) {
    reply(session, code);
  } else {
    hang_up_on_failure(session, td_outbox_add_version(&session->outbox, call->reply.version, NULL));
    end_call(session);
  }
}

// Data in memory goes in one frame. From a device each chunk has its own, since the next may fail.
static void send_data(td_session *session) {
  td_answer *answer = &session->answer;
  bool is_first = answer->size_sent == 0;
  td_span data;
  td_code code = td_answer_next_data(answer, &data, &session->call.error);
  if (code) {
    reply(session, code);
    return;
  }
  td_frame frame = {TD_FRAME_DATA, td_answer_is_slow(answer) ? data.size : answer->selection.size};
  if (is_first || td_answer_is_slow(answer))
    code = td_outbox_add_header(&session->outbox, frame, NULL);
  hang_up_on_failure(session, code ? code : td_outbox_add_data(&session->outbox, data, NULL));
}

static td_code begin_op(td_session *session) {
  enum header header = session->header;
  session->header = NO_HEADER;
  session->state = header == HEADER_REFUSED ? SKIP : OP;
  if (session->state == SKIP) return TD_OK;
  if (!session->decoder)
    TD_TRY(td_decoder_create(td_pool_allocator(session->call.service->pool), &session->decoder,
                             &session->call.error));
  td_decoder_begin(session->decoder, session->frame.size);
  td_decoder_expect(session->decoder, session->plan.announced);
  return TD_OK;
}

static td_code begin_message(td_session *session) {
  if (session->frame.type != TD_FRAME_REQUEST && session->frame.type != TD_FRAME_SEND_HEADER)
    return td_fail(&session->call.error, TD_UNIMPLEMENTED,
                   "this version of tensord takes no frames of type %u", session->frame.type);
  session->message.allocator = td_request_allocator(session->call.service, session->frame.size);
  session->is_large = session->frame.size > TD_SMALL_REQUEST_SIZE;
  session->state = MESSAGE;
  return TD_OK;
}

// One function for each state. It returns false when it can do no more without input.

static bool read_frame(td_session *session, td_span *input) {
  td_error *error = &session->call.error;
  bool is_whole;
  td_code code = td_frame_read(&session->reader, input, &session->frame, &is_whole, error);
  if (code == TD_OK && !is_whole) return false;
  bool is_op = session->frame.type == TD_FRAME_MESSAGE || session->frame.type == TD_FRAME_LONG_OP;
  if (code == TD_OK && !is_op && session->header != NO_HEADER)
    code = td_fail(error, TD_INVALID_ARGUMENT, "a send header must be followed by its op");
  if (code) {
    reply_and_close(session, code);
    return true;
  }
  session->left = session->frame.size;
  code = is_op ? begin_op(session) : begin_message(session);
  if (code) reply(session, code);
  return true;
}

static td_span take_from_frame(td_session *session, td_span *input) {
  td_span piece = td_span_take(input, td_min(input->size, session->left));
  session->left -= piece.size;
  return piece;
}

static bool read_message(td_session *session, td_span *input) {
  td_span piece = take_from_frame(session, input);
  if (piece.size == session->frame.size && !session->is_large) {
    handle_message(session, piece);
    return true;
  }
  td_error *error = &session->call.error;
  td_code code = td_bytes_reserve(&session->message, piece.size + session->left, error);
  if (code == TD_OK) code = td_bytes_append(&session->message, piece.data, piece.size, error);
  if (code)
    reply(session, td_wrap(error, code, "cannot hold the request"));
  else if (session->left == 0)
    run(session, handle_collected_message, session->is_large);
  return session->state != MESSAGE;
}

static void end_op(td_session *session) {
  td_code code = td_decoder_finish(session->decoder, &session->op, &session->call.error);
  if (code)
    reply(session, code);
  else
    run(session, commit_op, session->is_large || session->op.count > MANY_TENSORS);
}

static bool read_op(td_session *session, td_span *input) {
  size_t before = input->size;
  td_code code = td_decoder_consume(session->decoder, input, &session->call.error);
  session->left -= before - input->size;
  if (code)
    reply(session, code);
  else if (td_decoder_is_paused(session->decoder))
    session->work = resume_decoder;
  else if (td_stage_is_full(session->plan.announced.stage))
    session->work = flush_stage;
  else if (session->left == 0)
    end_op(session);
  return session->state != OP;
}

static bool await_version(td_session *session, td_span *input) {
  (void)input;
  if (td_steady_now() < session->call.deadline && td_watcher_arm(session->call.awaited))
    return false;
  run(session, handle_request, session->is_large);
  return true;
}

static bool skip(td_session *session, td_span *input) {
  take_from_frame(session, input);
  if (session->left == 0) session->state = FRAME;
  return session->left == 0;
}

static bool write_page(td_session *session, td_span *input) {
  (void)input;
  td_page page;
  td_answer_next_page(&session->answer, &page);
  if (session->answer.is_described) session->state = DATA;
  hang_up_on_failure(session, td_outbox_add_message(&session->outbox, &page.reply.base, NULL));
  return true;
}

static bool write_data(td_session *session, td_span *input) {
  (void)input;
  if (td_answer_has_data(&session->answer))
    run(session, send_data, td_answer_is_slow(&session->answer));
  else
    end_call(session);
  return true;
}

static bool can_advance(const td_session *session) {
  return session->state != CLOSING && !session->work && !td_outbox_is_full(&session->outbox);
}

static void advance(td_session *session, td_span *input) {
  static bool (*const steps[])(td_session *, td_span *) = {
      [FRAME] = read_frame, [MESSAGE] = read_message, [OP] = read_op,      [WAIT] = await_version,
      [SKIP] = skip,        [DESCRIBE] = write_page,  [DATA] = write_data,
  };
  while (can_advance(session) && steps[session->state](session, input)) {
  }
}

void td_session_resume(td_session *session) {
  static const uint8_t nothing[1];
  td_bytes *stash = &session->stash;
  td_span input = {stash->size ? stash->data + session->stash_taken : nothing,
                   stash->size - session->stash_taken};
  advance(session, &input);
  if (input.size == 0) td_bytes_fini(stash);
  session->stash_taken = stash->size - input.size;
}

td_code td_session_create(const td_service *service, td_peer peer, td_session **out_session,
                          td_error *error) {
  td_allocator *allocator = td_pool_overdraft_allocator(service->pool);
  td_session *session = td_allocate_zeroed(allocator, sizeof *session, error);
  if (!session) return TD_RESOURCE_EXHAUSTED;
  session->stash.allocator = allocator;
  session->outbox.bytes.allocator = allocator;
  td_call_init(&session->call, service, peer);
  *out_session = session;
  return TD_OK;
}

void td_session_destroy(td_session *session) {
  if (!session) return;
  end_call(session);
  td_decoder_destroy(session->decoder);
  td_call_fini(&session->call);
  td_outbox_fini(&session->outbox);
  td_bytes_fini(&session->stash);
  td_deallocate(session->stash.allocator, session, sizeof *session);
}

unsigned td_session_wants(const td_session *session) {
  bool has_output = !td_outbox_is_empty(&session->outbox);
  unsigned next = session->state == WAIT ? TD_WANTS_WAKING : TD_WANTS_INPUT;
  return (can_advance(session) ? next : 0) | (has_output ? TD_WANTS_OUTPUT : 0) |
         (session->work ? TD_WANTS_WORK : 0) |
         (session->state == CLOSING && !has_output ? TD_WANTS_CLOSE : 0);
}

// Whether the peer has begun a request that has had no reply.
static bool is_mid_request(const td_session *session) {
  if (session->state == MESSAGE || session->state == OP) return true;
  return session->state == FRAME && session->header != HEADER_REFUSED &&
         (session->header == HEADER_ACCEPTED || session->reader.size > 0);
}

bool td_session_is_busy(const td_session *session) {
  return (session->state != FRAME && session->state != WAIT) || session->header != NO_HEADER ||
         session->reader.size > 0 || !td_outbox_is_empty(&session->outbox);
}

uint64_t td_session_deadline(const td_session *session) {
  return session->call.deadline;
}

bool td_session_has_backlog(const td_session *session) {
  return !td_outbox_is_empty(&session->outbox) && session->stash.size > 0;
}

void *td_session_window(td_session *session, size_t *out_size) {
  *out_size = 0;
  return session->state == OP ? td_decoder_window(session->decoder, out_size) : NULL;
}

void td_session_receive(td_session *session, const void *data, size_t size) {
  td_span input = {data, size};
  advance(session, &input);
  if (session->state == CLOSING) return;
  if (td_bytes_append(&session->stash, input.data, input.size, NULL) == TD_OK) return;
  session->work = NULL;
  session->state = CLOSING;
}

void td_session_end_input(td_session *session) {
  td_error *error = &session->call.error;
  if (session->state == WAIT)
    reply(session, td_fail(error, TD_CANCELLED, "the peer hung up during the wait"));
  else if (is_mid_request(session) && session->state == FRAME)
    reply(session, td_fail(error, TD_INVALID_ARGUMENT,
                           "the request was cut short: the connection ended where a frame's "
                           "header should be"));
  else if (is_mid_request(session))
    reply(session, td_fail(error, TD_INVALID_ARGUMENT,
                           "the frame was cut short: the connection ended after %" PRIu64
                           " of its %" PRIu64 " bytes",
                           session->frame.size - session->left, session->frame.size));
  session->state = CLOSING;
}

void td_session_output(const td_session *session, td_span out_spans[TD_OUTBOX_SPANS]) {
  td_outbox_peek(&session->outbox, out_spans);
}

void td_session_wrote(td_session *session, size_t size) {
  td_outbox_drop(&session->outbox, size);
  td_session_resume(session);
}

void td_session_work(td_session *session) {
  task_function *task = session->work;
  session->work = NULL;
  session->call.may_block = true;
  task(session);
  session->call.may_block = false;
}

void td_session_time_out(td_session *session, uint64_t milliseconds) {
  if (is_mid_request(session) && can_advance(session))
    reply(session,
          td_fail(&session->call.error, TD_DEADLINE_EXCEEDED,
                  "the request stalled: no more of it came for %g s", (double)milliseconds / 1000));
  session->state = CLOSING;
}
