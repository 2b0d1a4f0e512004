#include "service/grpc/session.h"

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "service/grpc/exchange.h"

// Input is taken in such pieces until a call is admitted, so that a stranger can open few streams.
enum { STRANGER_PIECE_SIZE = 1024 };

struct grpc {
  td_session session;
  td_allocator *allocator; // The allocator that the session came from.
  td_exchanges exchanges;
  bool is_closing; // All that is left is to write the outbox.
};

static void close_session(struct grpc *self) {
  self->is_closing = true;
  td_exchanges_close(&self->exchanges);
}

static void resume(td_session *session) {
  struct grpc *self = (struct grpc *)session;
  td_exchanges *exchanges = &self->exchanges;
  if (self->is_closing) return;
  td_bytes *output = &session->outbox.bytes;
  if (output->size == 0 &&
      output->allocator != exchanges->peer->allocator) { // The peer has been admitted.
    td_bytes_fini(output);
    output->allocator = exchanges->peer->allocator;
  }
  td_exchanges_run(exchanges);
  td_exchanges_check_times(exchanges);
  while (td_http2_write(exchanges->http2) && td_exchanges_run(exchanges)) {
  }
  if (exchanges->is_turned_away || td_http2_is_over(exchanges->http2)) close_session(self);
}

static void *window(td_session *session, size_t *out_size) {
  return td_exchanges_window(&((struct grpc *)session)->exchanges, out_size);
}

static void receive(td_session *session, td_span input) {
  struct grpc *self = (struct grpc *)session;
  td_exchanges *exchanges = &self->exchanges;
  exchanges->message_left = 0;
  while (input.size > 0 && !self->is_closing && !exchanges->is_turned_away) {
    size_t size = exchanges->has_admitted ? input.size : td_min(input.size, STRANGER_PIECE_SIZE);
    td_http2_read(exchanges->http2, td_span_take(&input, size));
  }
  resume(session);
}

static unsigned wants(const td_session *session) {
  const struct grpc *self = (const struct grpc *)session;
  const td_http2 *http2 = self->exchanges.http2;
  unsigned output = td_outbox_is_empty(&session->outbox) ? 0 : TD_WANTS_OUTPUT | TD_WANTS_PROGRESS;
  if (self->is_closing) return output || self->exchanges.working > 0 ? output : TD_WANTS_CLOSE;
  return output | (td_http2_wants_input(http2) ? TD_WANTS_INPUT : TD_WANTS_RELIEF) |
         (td_http2_is_mid_head(http2) ? TD_WANTS_PROGRESS : 0) |
         (self->exchanges.message_left >= TD_BULK_SIZE ? TD_WANTS_BULK : 0);
}

static uint64_t deadline(const td_session *session) {
  return ((const struct grpc *)session)->exchanges.next_check;
}

static void end_input(td_session *session) {
  close_session((struct grpc *)session);
}

static void give_up(td_session *session, const td_error *cause) {
  (void)cause;
  struct grpc *self = (struct grpc *)session;
  if (self->is_closing) return;
  td_http2_go_away(self->exchanges.http2);
  td_http2_write(self->exchanges.http2);
  close_session(self);
}

static void drain(td_session *session) {
  struct grpc *self = (struct grpc *)session;
  if (!self->is_closing) td_exchanges_drain(&self->exchanges);
  resume(session);
}

static void describe(const td_session *session, td_activity_visitor *visit, void *context) {
  td_exchanges_describe(&((const struct grpc *)session)->exchanges, visit, context);
}

static void destroy(td_session *session) {
  struct grpc *self = (struct grpc *)session;
  td_exchanges_close(&self->exchanges);
  td_http2_destroy(self->exchanges.http2);
  td_outbox_fini(&session->outbox);
  td_deallocate(self->allocator, self, sizeof *self);
}

td_code td_grpc_create(const td_service *service, td_peer *peer, td_session **out_session,
                       td_error *error) {
  static const td_session_ops ops = {.destroy = destroy,
                                     .wants = wants,
                                     .window = window,
                                     .receive = receive,
                                     .end_input = end_input,
                                     .resume = resume,
                                     .deadline = deadline,
                                     .give_up = give_up,
                                     .drain = drain,
                                     .describe = describe,
                                     .protocol = "grpc"};
  td_allocator *allocator = peer->allocator;
  struct grpc *self = td_allocate(allocator, sizeof *self, error);
  if (!self) return TD_RESOURCE_EXHAUSTED;
  *self = (struct grpc){.session = {.ops = &ops, .outbox.bytes.allocator = allocator},
                        .allocator = allocator};
  peer->takes_files = false;
  td_exchanges_init(&self->exchanges, service, peer);
  td_code code = td_http2_create(&peer->allocator, &td_exchange_events, &self->exchanges,
                                 &self->session.outbox, &self->exchanges.http2, error);
  if (code)
    destroy(&self->session);
  else
    *out_session = &self->session;
  return code;
}
