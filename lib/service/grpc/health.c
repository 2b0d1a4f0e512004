// grpc.health.v1. Every service has the health of the daemon.
#include "base/clock.h"
#include "base/text.h"
#include "grpc/health/v1/health.pb-c.h"
#include "service/grpc/methods.h"

enum { WATCH_MICROSECONDS = 1000000 }; // How often a watch looks. A stop wakes it at once.

#define STATUS(NAME) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##NAME

typedef Grpc__Health__V1__HealthCheckResponse__ServingStatus serving_status;

static td_span name_of(const td_rpc *rpc) {
  return td_span_of_field(((const Grpc__Health__V1__HealthCheckRequest *)rpc->request)->service);
}

static serving_status health_of(const td_rpc *rpc) {
  return td_metrics_trouble(rpc->call.service->metrics) ? STATUS(NOT_SERVING) : STATUS(SERVING);
}

static serving_status status_of(const td_rpc *rpc) {
  bool is_known = name_of(rpc).size == 0;
  for (size_t i = 0; td_grpc_service_name(rpc->call.service, i); i++)
    is_known |= td_span_is(name_of(rpc), td_grpc_service_name(rpc->call.service, i));
  return is_known ? health_of(rpc) : STATUS(SERVICE_UNKNOWN);
}

static td_code reply(td_rpc *rpc, serving_status status) {
  Grpc__Health__V1__HealthCheckResponse response = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
  response.status = status;
  return td_rpc_reply(rpc, &response.base);
}

static td_code check(td_rpc *rpc) {
  serving_status status = status_of(rpc);
  if (status != STATUS(SERVICE_UNKNOWN)) return reply(rpc, status);
  return td_fail(&rpc->call.error, TD_NOT_FOUND, "tensord has no service %s",
                 td_quote_span(name_of(rpc)).text);
}

// It does not say which services there are.
static td_code check_for_stranger(td_rpc *rpc) {
  return reply(rpc, health_of(rpc));
}

static td_code watch(td_rpc *rpc) {
  serving_status *last = rpc->state;
  serving_status status = status_of(rpc);
  if (status != *last) TD_TRY(reply(rpc, status));
  *last = status;
  return td_call_sleep(&rpc->call, td_steady_now() + WATCH_MICROSECONDS);
}

const td_method td_health_methods[] = {
    {"Check", TD_OP_HEALTH, check, .checks_names = true, .answer_stranger = check_for_stranger,
     .request = &grpc__health__v1__health_check_request__descriptor},
    {"Watch", TD_OP_HEALTH, watch, .checks_names = true,
     .request = &grpc__health__v1__health_check_request__descriptor,
     .state_size = sizeof(serving_status)},
    {0},
};
