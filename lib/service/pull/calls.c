// A peer hands a tensor over only once, so a call is repeated only if the peer cannot have seen it.
#include "service/pull/calls.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "graph/rendezvous.h"
#include "wire/http2_client.h"

#define PATH "/tensorflow.WorkerService/RecvTensor"

enum { STEP_ID = 1, KEY = 2 }; // Fields of RecvTensorRequest.

enum {
  MAX_SETBACKS = 3,
  MAX_WORKING = 4, // So that one peer cannot keep the workers from the others.
};

static void move(td_tensor_pull *pull, struct td_pulls *list) {
  td_pull_channel *channel = pull->channel;
  if (pull->list) TAILQ_REMOVE(pull->list, pull, link);
  if (pull->list == &channel->open) channel->open_count--;
  pull->list = list;
  if (list) TAILQ_INSERT_TAIL(list, pull, link);
  if (list == &channel->open) channel->open_count++;
  if (td_pull_channel_is_idle(channel)) channel->used = td_steady_now();
}

static void leave_stream(td_tensor_pull *pull) {
  if (pull->stream.id > 0) td_http2_leave(pull->channel->http2, &pull->stream);
  pull->stream.id = 0;
}

static void end(td_tensor_pull *pull, td_code code) {
  leave_stream(pull);
  move(pull, NULL);
  td_pull_end(pull, code);
}

// A channel that has served others before it went has made progress, so that is no setback.
static void pass_on(td_tensor_pull *pull) {
  td_pull_channel *channel = pull->channel;
  pull->setbacks += !channel->has_served || td_pull_channel_takes_pulls(channel);
  move(pull, NULL);
  pull->channel = NULL;
  if (pull->setbacks > MAX_SETBACKS || td_pull_repost(pull)) td_pull_end(pull, TD_UNAVAILABLE);
}

// The request

// With no request_id, the peer keeps no copy of its reply for us to acknowledge.
static td_code write_request(td_bytes *bytes, const td_pull_request *request, td_error *error) {
  size_t key_size = strlen(request->key);
  TD_TRY(
      td_bytes_reserve(bytes, TD_GRPC_PREFIX_SIZE + 2 * TD_MAX_FIELD_HEAD_SIZE + key_size, error));
  uint8_t *next = bytes->data + TD_GRPC_PREFIX_SIZE;
  next = td_head_store(next, STEP_ID, TD_WIRE_VARINT, (uint64_t)request->step_id);
  next = mempcpy(td_head_store(next, KEY, TD_WIRE_BYTES, key_size), request->key, key_size);
  bytes->size = (size_t)(next - bytes->data);
  td_store_big_endian(bytes->data, TD_GRPC_PREFIX_SIZE, bytes->size - TD_GRPC_PREFIX_SIZE);
  return TD_OK;
}

void td_pull_channel_call_next(td_pull_channel *channel) {
  td_tensor_pull *pull = TAILQ_FIRST(&channel->waiting);
  td_stream *stream = &pull->stream;
  td_outbox_fini(&stream->outbox);
  *stream = (td_stream){.outbox.bytes.allocator = channel->allocator};
  td_code code = write_request(&stream->outbox.bytes, &pull->request, &pull->error);
  if (code == TD_OK)
    code = td_http2_call(channel->http2, stream, pull->request.address, PATH, &pull->error);
  if (code)
    end(pull, code);
  else
    move(pull, &channel->open);
}

// Slow decoding

static void decode(void *subject) {
  td_tensor_pull *pull = subject;
  pull->code = td_pull_reply_finish(&pull->reply, &pull->tensor);
}

static void start_work(td_pull_channel *channel);

static void end_work(void *subject) {
  td_tensor_pull *pull = subject;
  td_pull_channel *channel = pull->channel;
  channel->working--;
  end(pull, pull->code);
  start_work(channel);
}

static void start_work(td_pull_channel *channel) {
  for (td_tensor_pull *pull;
       channel->working < MAX_WORKING && (pull = TAILQ_FIRST(&channel->slow));) {
    move(pull, NULL);
    pull->job = (td_job){decode, end_work, pull};
    td_code code = channel->peer->ops->start_job(channel->peer, &pull->job, &pull->error);
    if (code)
      end(pull, code);
    else
      channel->working++;
  }
}

// The response

static void succeed(td_tensor_pull *pull) {
  td_pull_channel *channel = pull->channel;
  if (!td_pull_reply_is_slow(&pull->reply)) {
    end(pull, td_pull_reply_finish(&pull->reply, &pull->tensor));
    return;
  }
  leave_stream(pull);
  move(pull, &channel->slow);
  start_work(channel);
}

static td_code check_headers(const td_http2_answer *answer, td_error *error) {
  if (!td_span_is(answer->status, "200"))
    return td_fail(error, td_grpc_code_of_http(answer->status),
                   "it is no gRPC server: its HTTP status is %s",
                   td_quote_span(answer->status).text);
  if (td_grpc_is_content_type(answer->content_type)) return TD_OK;
  return td_fail(error, TD_UNKNOWN, "it is no gRPC server: its content-type is %s",
                 td_quote_span(answer->content_type).text);
}

static void on_answer(td_stream *stream, const td_http2_answer *answer) {
  td_tensor_pull *pull = (td_tensor_pull *)stream;
  bool is_first = !pull->has_headers;
  pull->has_headers = pull->channel->has_served = true;
  pull->has_status = answer->grpc_status.size > 0;
  if (pull->has_status) {
    pull->code = td_grpc_parse_status(answer->grpc_status, answer->grpc_message, &pull->error);
  } else if (is_first) {
    td_code code = check_headers(answer, &pull->error);
    if (code) end(pull, code);
  }
}

static void on_data(td_stream *stream, td_span data) {
  td_tensor_pull *pull = (td_tensor_pull *)stream;
  td_pull_channel *channel = pull->channel;
  td_code code = td_pull_reply_feed(&pull->reply, data);
  channel->message_left = code ? 0 : pull->reply.left;
  if (code)
    end(pull, code);
  else
    td_http2_consume(channel->http2, stream, data.size);
}

static void on_end(td_stream *stream) {
  td_tensor_pull *pull = (td_tensor_pull *)stream;
  if (!pull->has_status)
    end(pull, td_fail(&pull->error, TD_INTERNAL, "the reply has no grpc-status"));
  else if (pull->code)
    end(pull, pull->code);
  else
    succeed(pull);
}

static void on_sent(td_stream *stream) {
  (void)stream;
}

// A pull leaves its stream at the end of the response, so this one was cut short.
static void on_close(td_stream *stream) {
  td_tensor_pull *pull = (td_tensor_pull *)stream;
  stream->id = 0;
  td_code code = td_http2_fail_reset(stream, &pull->error);
  if (td_http2_was_refused(stream) && !pull->has_headers)
    pass_on(pull);
  else
    end(pull, code);
}

const td_http2_events td_pull_channel_events = {
    .answer = on_answer, .data = on_data, .end = on_end, .sent = on_sent, .close = on_close};

// Coming and going

void td_pull_channel_add(td_pull_channel *channel, td_tensor_pull *pull) {
  pull->channel = channel;
  move(pull, &channel->waiting);
}

void td_pull_channel_cancel(td_tensor_pull *pull) {
  if (pull->list) end(pull, td_fail_cancelled(&pull->error));
}

void td_pull_channel_fail_all(struct td_pulls *pulls, td_code code, const td_error *cause) {
  for (td_tensor_pull *pull; (pull = TAILQ_FIRST(pulls));) {
    pull->error = *cause;
    end(pull, code);
  }
}

// A worker that was only paused will hear of this failure, and ClusterCoordinator holds any
// UNAVAILABLE against the ps that returned it. After CANCELLED it runs the step again.
static td_code code_of_silence(const char *key) {
  const char *receiver = (const char *)td_key_split(key).receiver.data;
  bool is_from_worker_to_ps =
      td_starts_with(key, "/job:worker/") && td_starts_with(receiver, "/job:ps/");
  return is_from_worker_to_ps ? TD_CANCELLED : TD_UNAVAILABLE;
}

void td_pull_channel_fail_silent(struct td_pulls *pulls, const td_error *cause) {
  for (td_tensor_pull *pull; (pull = TAILQ_FIRST(pulls));) {
    pull->error = *cause;
    end(pull, code_of_silence(pull->request.key));
  }
}

void td_pull_channel_pass_on(td_pull_channel *channel, const td_error *cause) {
  for (td_tensor_pull *pull; (pull = TAILQ_FIRST(&channel->waiting));) {
    pull->error = *cause;
    pass_on(pull);
  }
}
