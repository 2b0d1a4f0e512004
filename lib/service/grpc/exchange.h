// Runs the calls of one connection side by side. An exchange ties an rpc to its stream, and sees
// that it gets its input, its worker and its waking, and ends in time.
#ifndef TD_SERVICE_GRPC_EXCHANGE_H
#define TD_SERVICE_GRPC_EXCHANGE_H

#include <pthread.h>
#include <sys/queue.h>

#include "service/clients/activity.h"
#include "wire/http2.h"

typedef struct td_exchanges {
  const td_service *service;
  td_peer *peer;
  td_http2 *http2;
  LIST_HEAD(, td_rpc_exchange) all;
  size_t count;
  size_t working;
  TAILQ_HEAD(, td_rpc_exchange) queued;
  uint64_t next_check;   // No exchange is due before this, on td_steady_now's clock.
  uint64_t message_left; // What is still to come of the message that had the last data.
  bool has_admitted;
  bool is_turned_away; // A call was refused, and the peer has never been admitted.
  bool is_draining;
  pthread_mutex_t lock; // Guards `ready`, which a waker adds to from any thread.
  TAILQ_HEAD(, td_rpc_exchange) ready;
} td_exchanges;

// For td_http2_create, with the td_exchanges as their context.
extern const td_http2_events td_exchange_events;

// Set `http2` afterwards.
void td_exchanges_init(td_exchanges *exchanges, const td_service *service, td_peer *peer);

// Goes on with the exchanges that have been woken, have room again, or can have a worker. Returns
// whether any did.
bool td_exchanges_run(td_exchanges *exchanges);

// The final place of the next input, if it is a tensor's content. See td_session_window.
void *td_exchanges_window(td_exchanges *exchanges, size_t *out_size);

// See td_session_describe.
void td_exchanges_describe(const td_exchanges *exchanges, td_activity_visitor *visit,
                           void *context);

// Ends or wakes the exchanges that are due.
void td_exchanges_check_times(td_exchanges *exchanges);

// Ends the exchanges that wait or are idle, now and from now on.
void td_exchanges_drain(td_exchanges *exchanges);

// Drops every exchange, each as soon as no worker has it. `http2` must not read or write again.
void td_exchanges_close(td_exchanges *exchanges);

#endif
