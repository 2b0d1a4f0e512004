// The steps that take a native session through each frame and its reply.
#include "base/clock.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "service/native/internal.h"
#include "service/requests.h"
#include "wire/description.h"

// A request this small is read before its peer is admitted, since it may hold the token.
enum { GREETING_SIZE = 2 * TD_MAX_TOKEN_SIZE };

void td_native_end_call(td_native *self, td_code code) {
  td_answer_fini(&self->answer);
  td_bytes_fini(&self->message);
  td_send_fini(&self->plan);
  td_call_end(&self->call, code);
  self->is_large = false;
  self->is_following = true;
  if (self->state != CLOSING) self->state = self->left ? SKIP : FRAME;
}

// With no memory even for a reply, all we can do is hang up.
static void hang_up_on_failure(td_native *self, td_code code) {
  if (code) self->state = CLOSING;
}

static void send_reply(td_native *self) {
  const Tensord__V1__Reply *reply = &self->call.reply;
  hang_up_on_failure(self, td_outbox_add_message(&self->session.outbox, &reply->base, NULL));
  td_native_end_call(self, (td_code)reply->code);
}

// A refusal goes out at once, ahead of the rest of its frame.
static void reply(td_native *self, td_code code) {
  if (code) td_call_refuse(&self->call, code);
  if (code && self->frame.type == TD_FRAME_SEND_HEADER) self->header = HEADER_REFUSED;
  send_reply(self);
}

void td_native_reply_and_close(td_native *self, td_code code) {
  td_call_refuse(&self->call, code);
  self->call.reply.closing = true;
  send_reply(self);
  self->state = CLOSING;
}

static void say_goodbye(td_native *self) {
  td_native_reply_and_close(self,
                            td_fail(&self->call.error, TD_UNAVAILABLE, "the daemon is stopping"));
}

// It must be called on the loop.
static bool admit(td_native *self) {
  td_code code = td_call_admit(&self->call);
  if (code) td_native_reply_and_close(self, code);
  return code == TD_OK;
}

static void run(td_native *self, task_function *task, bool is_slow) {
  if (is_slow)
    self->work = task;
  else
    task(self);
}

// The tasks. Each runs on the loop or on a worker, and one that would block moves to a worker.

static void accept_header(td_native *self) {
  self->header = HEADER_ACCEPTED;
  self->state = FRAME;
}

static void prepare_send(td_native *self) {
  td_code code = td_send_prepare(&self->call, self->unpacked, &self->plan);
  accept_header(self);
  if (code == TD_WOULD_BLOCK)
    self->work = prepare_send;
  else if (code)
    reply(self, code);
}

static void handle_request(td_native *self) {
  td_code code = td_request_handle(&self->call, self->unpacked, &self->answer);
  if (code) td_answer_fini(&self->answer);
  if (code == TD_WOULD_BLOCK)
    self->work = handle_request;
  else if (code == TD_WOULD_WAIT)
    self->state = WAIT;
  else if (self->answer.selection.bundle)
    self->state = DESCRIBE;
  else
    reply(self, code);
}

static bool is_greeting(td_frame frame) {
  return frame.type == TD_FRAME_REQUEST && frame.size <= GREETING_SIZE;
}

static bool greet(td_native *self, const Tensord__V1__Request *request) {
  if (request && request->kind_case == TENSORD__V1__REQUEST__KIND_AUTHENTICATE) {
    self->call.kind = TD_OP_AUTHENTICATE;
    self->call.pass =
        self->call.peer->ops->make_pass(td_span_of_field(request->authenticate->token));
  }
  return admit(self);
}

static void handle_message(td_native *self, td_span body) {
  bool is_request = self->frame.type == TD_FRAME_REQUEST;
  td_code code = td_call_unpack(&self->call,
                                is_request ? &tensord__v1__request__descriptor
                                           : &tensord__v1__send_header__descriptor,
                                body, &self->unpacked);
  td_bytes_fini(&self->message);
  if (is_greeting(self->frame) && !greet(self, code ? NULL : self->unpacked)) return;
  if (code)
    reply(self, code);
  else
    (is_request ? handle_request : prepare_send)(self);
}

static void handle_collected_message(td_native *self) {
  handle_message(self, (td_span){self->message.data, self->message.size});
}

static void catch_up_on_op(td_native *self) {
  td_span nothing = td_span_of("");
  td_code code = td_send_feed(&self->call, &self->plan, &nothing);
  if (code) reply(self, code);
}

static void commit_op(td_native *self) {
  td_call *call = &self->call;
  td_code code = td_send_commit(call, &self->plan, &self->op);
  if (code == TD_WOULD_BLOCK) {
    self->work = commit_op;
  } else if (code) {
    reply(self, code);
  } else {
    hang_up_on_failure(self,
                       td_outbox_add_version(&self->session.outbox, call->reply.version, NULL));
    td_native_end_call(self, TD_OK);
  }
}

// Data in memory goes in one frame. From a device each chunk has its own, since the next may fail.
static void send_data(td_native *self) {
  td_answer *answer = &self->answer;
  bool is_first = answer->size_sent == 0;
  td_span data;
  td_code code = td_answer_next_data(answer, &data, &self->call.error);
  if (code) {
    reply(self, code);
    return;
  }
  td_frame frame = {TD_FRAME_DATA, td_answer_is_slow(answer) ? data.size : answer->selection.size};
  if (is_first || td_answer_is_slow(answer))
    code = td_outbox_add_header(&self->session.outbox, frame, NULL);
  hang_up_on_failure(self, code ? code : td_outbox_add_data(&self->session.outbox, data, NULL));
  if (self->session.outbox.lent.size > 0 && self->call.peer->takes_pages)
    self->session.outbox.pinned = td_answer_pin_data(answer);
}

static td_code begin_op(td_native *self) {
  enum header header = self->header;
  self->header = NO_HEADER;
  self->state = header == HEADER_REFUSED ? SKIP : OP;
  if (self->state == SKIP) return TD_OK;
  TD_TRY(td_call_check_may_write(&self->call));
  return td_send_begin_op(&self->call, &self->plan, self->frame.size);
}

static td_code begin_message(td_native *self) {
  if (self->frame.type != TD_FRAME_REQUEST && self->frame.type != TD_FRAME_SEND_HEADER)
    return td_fail(&self->call.error, TD_UNIMPLEMENTED,
                   "this version of tensord takes no frames of type %u", self->frame.type);
  if (self->frame.type == TD_FRAME_SEND_HEADER) TD_TRY(td_call_check_may_write(&self->call));
  self->message.allocator = is_greeting(self->frame)
                                ? self->call.peer->allocator
                                : td_request_allocator(self->call.service, self->frame.size);
  self->is_large = self->frame.size > TD_SMALL_REQUEST_SIZE;
  self->state = MESSAGE;
  return TD_OK;
}

// One function for each state. It returns false when it can do no more without input.

static bool read_frame(td_native *self, td_span *input) {
  if (self->stop && td_native_is_between_requests(self) &&
      (!input->size || self->stop == STOP_AFTER_REQUEST)) {
    say_goodbye(self);
    return true;
  }
  td_error *error = &self->call.error;
  bool is_whole;
  td_code code = td_frame_read(&self->reader, input, &self->frame, &is_whole, error);
  if (code == TD_OK && !is_whole) return false;
  bool is_op = self->frame.type == TD_FRAME_MESSAGE || self->frame.type == TD_FRAME_LONG_OP;
  if (code == TD_OK && !is_op && self->header != NO_HEADER)
    code = td_fail(error, TD_INVALID_ARGUMENT, "a send header must be followed by its op");
  if (code) {
    td_native_reply_and_close(self, code);
    return true;
  }
  bool is_send = is_op || self->frame.type == TD_FRAME_SEND_HEADER;
  if (self->header == NO_HEADER) {
    (self->is_following ? td_call_follow : td_call_begin)(&self->call,
                                                          is_send ? TD_OP_SEND : TD_OP_OTHER);
    if (!is_greeting(self->frame) && !admit(self)) return true;
  }
  self->left = self->frame.size;
  code = is_op ? begin_op(self) : begin_message(self);
  if (code) reply(self, code);
  return true;
}

static td_span take_from_frame(td_native *self, td_span *input) {
  td_span piece = td_span_take(input, td_min(input->size, self->left));
  self->left -= piece.size;
  return piece;
}

static bool read_message(td_native *self, td_span *input) {
  td_span piece = take_from_frame(self, input);
  if (piece.size == self->frame.size && !self->is_large) {
    if (self->frame.type == TD_FRAME_SEND_HEADER &&
        td_send_prepare_quickly(&self->call, piece, &self->plan))
      accept_header(self);
    else
      handle_message(self, piece);
    return true;
  }
  td_error *error = &self->call.error;
  td_code code = td_bytes_reserve(&self->message, piece.size + self->left, error);
  if (code == TD_OK) code = td_bytes_append(&self->message, piece.data, piece.size, error);
  if (code)
    reply(self, td_wrap(error, code, "cannot hold the request"));
  else if (self->left == 0)
    run(self, handle_collected_message, self->is_large);
  return self->state != MESSAGE;
}

static void end_op(td_native *self) {
  td_code code = td_decoder_finish(self->call.decoder, &self->op, &self->call.error);
  if (code)
    reply(self, code);
  else
    run(self, commit_op, self->is_large || self->op.count > TD_MANY_TENSORS);
}

static bool read_op(td_native *self, td_span *input) {
  size_t before = input->size;
  td_code code = td_send_feed(&self->call, &self->plan, input);
  self->left -= before - input->size;
  if (code == TD_WOULD_BLOCK)
    self->work = catch_up_on_op;
  else if (code)
    reply(self, code);
  else if (self->left == 0)
    end_op(self);
  return self->state != OP;
}

static bool await(td_native *self, td_span *input) {
  (void)input;
  if (td_steady_now() < self->call.deadline && !self->stop && td_call_arm(&self->call))
    return false;
  td_call_begin(&self->call, self->call.kind);
  if (self->stop)
    say_goodbye(self);
  else if (admit(self))
    run(self, handle_request, self->is_large);
  return true;
}

static bool skip(td_native *self, td_span *input) {
  take_from_frame(self, input);
  if (self->left == 0) self->state = FRAME;
  return self->left == 0;
}

static bool write_page(td_native *self, td_span *input) {
  (void)input;
  td_page page;
  td_answer_next_page(&self->answer, SIZE_MAX, &page);
  if (self->answer.is_described) self->state = DATA;
  hang_up_on_failure(self, td_outbox_add_description(&self->session.outbox, &page.reply, NULL));
  return true;
}

static bool write_data(td_native *self, td_span *input) {
  (void)input;
  if (td_answer_has_data(&self->answer))
    run(self, send_data, td_answer_is_slow(&self->answer));
  else
    td_native_end_call(self, TD_OK);
  return true;
}

void td_native_advance(td_native *self, td_span *input) {
  static bool (*const steps[])(td_native *, td_span *) = {
      [FRAME] = read_frame, [MESSAGE] = read_message, [OP] = read_op,      [WAIT] = await,
      [SKIP] = skip,        [DESCRIBE] = write_page,  [DATA] = write_data,
  };
  self->is_following = false;
  while (td_native_can_advance(self) && steps[self->state](self, input)) {
  }
}
