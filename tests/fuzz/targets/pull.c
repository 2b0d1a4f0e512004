// A task that the daemon pulls tensors from. Each pull must end once, with a tensor or an error.
#include "runtime/service/pull/channel.h"
#include "tensorflow/worker_service.pb-c.h"
#include "tests/fuzz/frames.h"

enum { PART_CANCEL = FIRST_PART_AFTER_FRAMES }; // The first pull that has not ended.

enum { PULLS = 3 };

typedef struct task {
  conversation base;
  td_pull_channel channel;
  td_tensor_pull *pulls[PULLS]; // NULL once it has ended.
  uint32_t stream;
} task;

static void on_done(void *subject, td_code code, td_tensor *tensor, const td_error *cause) {
  td_tensor_pull **pull = subject;
  assert_non_null(*pull);
  *pull = NULL;
  if (code) last_error = *cause;
  if (succeeded(code) && tensor) assert_sound(tensor);
}

// As daemon/outgoing/routes.c, but there is no second connection.
static void route(conversation *base, td_tensor_pull *pull) {
  td_pull_channel *channel = &((task *)base)->channel;
  if (pull->channel)
    td_pull_channel_cancel(pull);
  else if (td_pull_channel_takes_pulls(channel) && !pull->is_cancelled)
    td_pull_channel_add(channel, pull);
  else
    td_pull_end(pull, td_fail_cancelled(&pull->error));
}

static void on_destroyed(td_pull_channel *channel) {
  (void)channel;
}

static void play(conversation *base, td_field part) {
  task *self = (task *)base;
  say_frame_part(base, &self->stream, part);
  for (size_t i = 0; part.number == PART_CANCEL && i < PULLS; i++) {
    if (!self->pulls[i]) continue;
    base->service.puller->cancel(self->pulls[i]);
    return;
  }
}

static void start_pulls(task *self) {
  td_puller *puller = self->base.service.puller;
  Tensorflow__RecvTensorRequest message = TENSORFLOW__RECV_TENSOR_REQUEST__INIT;
  for (size_t i = 0; i < PULLS; i++) {
    td_pull_request request = {.address = "127.0.0.1:1",
                               .device = td_span_of("/job:ps/replica:0/task:0/device:CPU:0"),
                               .method = "/tensorflow.WorkerService/RecvTensor",
                               .is_enqueue = i == PULLS - 1,
                               .message = &message.base,
                               .timeout_code = TD_UNAVAILABLE,
                               .done = on_done,
                               .subject = &self->pulls[i]};
    assert_ok(puller->start(puller, &request, &self->pulls[i], &last_error));
  }
}

void fuzz(td_span input) {
  task self = {.stream = 1};
  conversation_init(&self.base, td_span_of(""));
  assert_ok(td_pull_channel_init(&self.channel, &self.base.service, on_destroyed, &last_error));
  td_pull_channel_connect(&self.channel, &self.base.peer);
  self.base.session = &self.channel.session;
  self.base.on_pull = route;
  self.base.seed = input.size;
  start_pulls(&self);
  say_settings(&self.base);
  conversation_play(&self.base, input, play);
  conversation_fini(&self.base);
  for (size_t i = 0; i < PULLS; i++)
    assert_null(self.pulls[i]);
}
