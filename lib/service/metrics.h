// What the daemon counts. Any thread may count and read, with no lock.
#ifndef TD_SERVICE_METRICS_H
#define TD_SERVICE_METRICS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/requests.h"
#include "tensord/status.h"

#define TD_OP_OF(KIND, ...) TD_OP_##KIND,

typedef enum td_op_kind {
  TD_OP_OTHER, // A request that was refused before its kind was known.
  TD_OP_SEND,
  TD_REQUESTS(TD_OP_OF) // The rest are gRPC's alone.
  TD_OP_ENQUEUE,
  TD_OP_RUN_COMPONENT,
  TD_OP_RECV_TENSOR,
  TD_OP_CONTEXT,
  TD_OP_HEALTH,
  TD_OP_REFLECT,
  TD_OP_PULL, // A call that the daemon makes.
  TD_OP_KINDS,
} td_op_kind;

const char *td_op_kind_name(td_op_kind kind);

// Why the daemon has ended a connection.
typedef enum td_drop {
  TD_DROP_UNAUTHENTICATED,
  TD_DROP_LIMIT,
  TD_DROP_HANDSHAKE,
  TD_DROP_STALL,
  TD_DROP_REQUEST, // Another peer has asked for it.
  TD_DROP_KINDS,
} td_drop;

enum { TD_CODES = TD_UNAUTHENTICATED + 1, TD_LATENCY_BUCKETS = 14 };

// The most microseconds that each bucket takes. The last takes all the rest.
extern const uint64_t td_latency_bounds[TD_LATENCY_BUCKETS];

typedef atomic_uint_least64_t td_counter;

// Each event loop has its own meter, so that loops do not contend. A meter holds nothing but
// counters.
typedef struct td_meter {
  struct td_op_meter {
    td_counter by_code[TD_CODES];
    td_counter by_latency[TD_LATENCY_BUCKETS];
    td_counter microseconds;
  } ops[TD_OP_KINDS];
  td_counter accepted;
  td_counter dropped[TD_DROP_KINDS];
  td_counter bytes_received;
  td_counter bytes_sent;
  td_counter bytes_lent;  // The sent bytes that were not copied.
  td_counter bytes_saved; // How much smaller encoded blocks were than their data, both ways.
} td_meter;

typedef enum td_health { TD_HEALTHY, TD_STUCK, TD_STOPPING } td_health;

typedef struct td_metrics {
  uint64_t started; // On td_steady_now's clock.
  _Atomic td_health health;
  atomic_bool lacks_folder; // A device has lost its folder.
  td_counter connections;   // The open connections that have been admitted.
  uint64_t connection_limit;
  td_counter pulls;
  td_counter pull_connections; // Includes the connections that are still being made.
  td_meter *meters;
  size_t meter_count;
} td_metrics;

// Returns what keeps the daemon from serving, or NULL if nothing does.
const char *td_metrics_trouble(const td_metrics *metrics);

static inline void td_count(td_counter *counter, uint64_t amount) {
  atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void td_meter_record(td_meter *meter, td_op_kind kind, td_code code, uint64_t microseconds);

// Adds up the meters.
void td_metrics_total(const td_metrics *metrics, td_meter *out_total);

#endif
