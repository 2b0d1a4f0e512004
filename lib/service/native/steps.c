// The steps that take a native session through each frame and its reply.
#include <inttypes.h>

#include "base/clock.h"
#include "base/limits.h"
#include "base/numbers.h"
#include "service/authorize.h"
#include "service/native/internal.h"
#include "service/requests.h"

// A request this small is read before its peer is admitted, since it may hold the token.
enum { GREETING_SIZE = 2 * TD_MAX_TOKEN_SIZE };

void td_native_end_call(td_native *self, td_code code) {
  td_answer_fini(&self->answer);
  td_bytes_fini(&self->message);
  if (self->call.kind == TD_OP_SEND) td_send_fini(&self->send);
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
  if (code && (self->frame.type == TD_FRAME_SEND_HEADER || td_frame_is_partial(self->frame)))
    self->header = HEADER_REFUSED;
  send_reply(self);
}

// A closing reply promises that nothing was done, so a call with effects is answered ahead of it.
void td_native_reply_and_close(td_native *self, td_code code) {
  if (self->call.has_effects) {
    td_error cause = self->call.error;
    reply(self, td_call_cut_off(&self->call, code));
    self->call.error = cause;
  }
  td_call_refuse(&self->call, code);
  self->call.reply.closing = true;
  send_reply(self);
  self->state = CLOSING;
}

static void say_goodbye(td_native *self) {
  td_native_reply_and_close(self,
                            td_fail(&self->call.error, TD_UNAVAILABLE, "the daemon is stopping"));
}

// Only the loop's thread may admit a peer.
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

static void await_next_frame_of_send(td_native *self) {
  self->header = HEADER_ACCEPTED;
  self->state = FRAME;
}

static void prepare_send(td_native *self) {
  self->send.is_large = self->is_large;
  td_code code = td_send_prepare(&self->call, self->unpacked, &self->send);
  await_next_frame_of_send(self);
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
  else if (td_answer_has_begun(&self->answer))
    self->state = ANSWER;
  else
    reply(self, code);
}

static bool is_greeting(td_frame frame) {
  return frame.type == TD_FRAME_REQUEST && frame.size <= GREETING_SIZE;
}

static bool greet(td_native *self, const Tensord__V1__Request *request) {
  if (request && request->kind_case == TENSORD__V1__REQUEST__KIND_AUTHENTICATE) {
    self->call.kind = TD_OP_AUTHENTICATE;
    td_credentials_fini(&self->call.credentials);
    self->call.credentials =
        self->call.peer->ops->make_credentials(td_span_of_field(request->authenticate->token));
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

// Goes on after the decoder or the writer has taken no more input.
static void catch_up(td_native *self) {
  td_span nothing = td_span_of("");
  td_code code =
      (self->state == OP ? td_send_feed : td_send_write)(&self->call, &self->send, &nothing);
  if (code) reply(self, code);
}

static void commit(td_native *self) {
  const td_op *op = td_frame_is_op(self->frame) ? &self->op : NULL;
  td_code code = td_send_commit(&self->call, &self->send, op);
  if (code == TD_WOULD_BLOCK) {
    self->work = commit;
  } else if (code == TD_WOULD_WAIT) {
    self->state = WAIT;
  } else if (code) {
    reply(self, code);
  } else {
    hang_up_on_failure(self, td_send_reply(&self->call, &self->session.outbox));
    td_native_end_call(self, TD_OK);
  }
}

static void write_block(td_native *self) {
  td_code code = td_send_write_block(&self->call, &self->send, td_bytes_span(&self->message));
  if (code == TD_WOULD_BLOCK) {
    self->work = write_block;
  } else if (code) {
    reply(self, code);
  } else {
    self->message.size = 0;
    await_next_frame_of_send(self);
  }
}

static void pump(td_native *self) {
  static const td_framing framing = {td_outbox_begin_data_frame, SIZE_MAX, true};
  td_code code = td_answer_pump(&self->answer, &self->call, &framing, &self->session.outbox);
  if (code == TD_WOULD_BLOCK)
    self->work = pump;
  else if (code == TD_WOULD_WAIT)
    self->state = WAIT;
  else if (code == TD_OK)
    td_native_end_call(self, TD_OK);
  else if (code != TD_HAS_MORE && self->answer.frame_left > 0)
    hang_up_on_failure(self, code);
  else if (code != TD_HAS_MORE)
    reply(self, code);
}

static td_code check_data_size(td_native *self) {
  if (self->state == BLOCK)
    return td_send_check_block_size(&self->call, &self->send, self->frame.size);
  uint64_t lack = td_writer_lack(&self->send.writer);
  if (self->frame.size == lack || (self->frame.type == TD_FRAME_PIECE && self->frame.size < lack))
    return TD_OK;
  return td_send_reject(&self->send, td_fail(&self->call.error, TD_INVALID_ARGUMENT,
                                             "the frame has %" PRIu64
                                             " bytes of data, but its header calls for %" PRIu64,
                                             self->frame.size, lack));
}

static void begin_upload(td_native *self) {
  td_code code = td_send_begin_data(&self->call, &self->send);
  if (code == TD_OK) code = check_data_size(self);
  if (code == TD_WOULD_BLOCK)
    self->work = begin_upload;
  else if (code)
    reply(self, code);
}

static void make_room(td_native *self) {
  td_code code = td_call_make_room(&self->call, self->frame.size);
  if (code == TD_WOULD_BLOCK)
    self->work = make_room;
  else if (code)
    reply(self, code);
}

// Begins the op of a send, or a frame of its data.
static td_code begin_tensors(td_native *self) {
  enum header header = self->header;
  if (!td_frame_is_partial(self->frame)) self->header = NO_HEADER;
  if (header == HEADER_REFUSED) {
    self->state = SKIP;
    return TD_OK;
  }
  TD_TRY(td_call_authorize_some(&self->call, TD_TO_WRITE));
  if (!td_frame_is_op(self->frame)) {
    if (header == NO_HEADER)
      return td_fail(&self->call.error, TD_INVALID_ARGUMENT, "data must follow a send header");
    self->state = self->frame.type == TD_FRAME_BLOCK ? BLOCK : UPLOAD;
    self->message.allocator = td_request_allocator(self->call.service, 0);
    begin_upload(self);
    return TD_OK;
  }
  self->state = OP;
  TD_TRY(td_send_begin_op(&self->call, &self->send, self->frame.size));
  if (!self->send.writer.draft) make_room(self);
  return TD_OK;
}

static td_code begin_message(td_native *self) {
  if (self->frame.type != TD_FRAME_REQUEST && self->frame.type != TD_FRAME_SEND_HEADER)
    return td_fail(&self->call.error, TD_UNIMPLEMENTED,
                   "this version of tensord takes no frames of type %u", self->frame.type);
  if (self->frame.type == TD_FRAME_SEND_HEADER)
    TD_TRY(td_call_authorize_some(&self->call, TD_TO_WRITE));
  self->message.allocator = is_greeting(self->frame)
                                ? self->call.peer->allocator
                                : td_request_allocator(self->call.service, self->frame.size);
  self->is_large = self->frame.size > TD_SMALL_REQUEST_SIZE;
  self->state = MESSAGE;
  if (!self->is_large) return TD_OK;
  self->call.transfer.memory = self->frame.size;
  make_room(self);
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
  bool has_tensors = td_frame_has_tensors(self->frame);
  if (code == TD_OK && !has_tensors && self->header != NO_HEADER)
    code =
        td_fail(error, TD_INVALID_ARGUMENT, "a send header must be followed by its op or its data");
  if (code) {
    td_native_reply_and_close(self, code);
    return true;
  }
  bool is_send = has_tensors || self->frame.type == TD_FRAME_SEND_HEADER;
  if (self->header == NO_HEADER) {
    (self->is_following ? td_call_follow : td_call_begin)(&self->call,
                                                          is_send ? TD_OP_SEND : TD_OP_OTHER);
    if (!is_greeting(self->frame) && !admit(self)) return true;
  }
  self->left = self->frame.size;
  code = has_tensors ? begin_tensors(self) : begin_message(self);
  if (code) reply(self, code);
  return true;
}

static td_span take_from_frame(td_native *self, td_span *input) {
  td_span piece = td_span_take(input, td_min(input->size, self->left));
  self->left -= piece.size;
  return piece;
}

static td_code collect(td_native *self, td_span piece) {
  td_error *error = &self->call.error;
  td_code code = td_bytes_reserve(&self->message, piece.size + self->left, error);
  if (code == TD_OK) code = td_bytes_append(&self->message, piece.data, piece.size, error);
  return code ? td_wrap(error, code, "cannot hold the request") : TD_OK;
}

static bool read_message(td_native *self, td_span *input) {
  td_span piece = take_from_frame(self, input);
  if (piece.size == self->frame.size && !self->is_large) {
    if (self->frame.type == TD_FRAME_SEND_HEADER &&
        td_send_prepare_quickly(&self->call, piece, &self->send))
      await_next_frame_of_send(self);
    else
      handle_message(self, piece);
    return true;
  }
  td_code code = collect(self, piece);
  if (code)
    reply(self, code);
  else if (self->left == 0)
    run(self, handle_collected_message, self->is_large);
  return self->state != MESSAGE;
}

static bool read_block(td_native *self, td_span *input) {
  td_code code = collect(self, take_from_frame(self, input));
  if (code)
    reply(self, td_send_reject(&self->send, code));
  else if (self->left == 0)
    write_block(self);
  return self->state != BLOCK;
}

static void end_op(td_native *self) {
  td_code code = td_decoder_finish(self->call.decoder, &self->op, &self->call.error);
  if (code)
    reply(self, td_send_reject(&self->send, code));
  else
    commit(self);
}

static bool read_tensors(td_native *self, td_span *input) {
  enum state state = self->state;
  size_t offered = td_min(input->size, self->left);
  td_span piece = {input->data, offered};
  td_code code = (state == OP ? td_send_feed : td_send_write)(&self->call, &self->send, &piece);
  self->left -= td_span_take(input, offered - piece.size).size;
  if (code == TD_WOULD_BLOCK)
    self->work = catch_up;
  else if (code)
    reply(self, code);
  else if (self->left == 0 && self->frame.type == TD_FRAME_PIECE)
    await_next_frame_of_send(self);
  else if (self->left == 0)
    (state == OP ? end_op : commit)(self);
  return self->state != state;
}

static bool await(td_native *self, td_span *input) {
  (void)input;
  if (td_steady_now() < self->call.deadline && !self->stop && td_call_arm(&self->call))
    return false;
  td_call_begin(&self->call, self->call.kind);
  if (self->stop) say_goodbye(self);
  if (self->stop || !admit(self)) return true;
  if (td_answer_has_begun(&self->answer))
    self->state = ANSWER;
  else if (self->call.kind == TD_OP_SEND)
    commit(self);
  else
    run(self, handle_request, self->is_large);
  return true;
}

static bool skip(td_native *self, td_span *input) {
  take_from_frame(self, input);
  if (self->left == 0) self->state = FRAME;
  return self->left == 0;
}

static bool answer(td_native *self, td_span *input) {
  (void)input;
  pump(self);
  return true;
}

static bool is_receiving_send(const td_native *self) {
  return self->header == HEADER_ACCEPTED || self->state == OP || self->state == UPLOAD ||
         self->state == BLOCK;
}

void td_native_advance(td_native *self, td_span *input) {
  static bool (*const steps[])(td_native *, td_span *) = {
      [FRAME] = read_frame,    [MESSAGE] = read_message, [OP] = read_tensors,
      [UPLOAD] = read_tensors, [WAIT] = await,           [SKIP] = skip,
      [ANSWER] = answer,       [BLOCK] = read_block,
  };
  self->is_following = false;
  // A send may take long to arrive, and commits with the rights that the peer has by then.
  if (is_receiving_send(self) && td_native_can_advance(self)) admit(self);
  while (td_native_can_advance(self) && steps[self->state](self, input)) {
  }
}

void td_native_work(void *native) {
  td_native *self = native;
  task_function *task = self->work;
  self->work = NULL;
  self->call.may_block = true;
  task(self);
  self->call.may_block = false;
}
