#include "service/grpc/methods.h"

#include "base/numbers.h"

enum { MAX_TABLES = 3 };

static const struct service {
  const char *name;
  const td_method *tables[MAX_TABLES];
} services[] = {
    {"tensord.v1.Store", {td_store_send_methods, td_store_request_methods}},
    {"tensorflow.eager.EagerService",
     {td_enqueue_methods, td_component_methods, td_context_methods}},
    {"tensorflow.WorkerService", {td_recv_tensor_methods, td_worker_methods}},
    {"grpc.health.v1.Health", {td_health_methods}},
    {"grpc.reflection.v1.ServerReflection", {td_reflection_methods}},
    {"grpc.reflection.v1alpha.ServerReflection", {td_reflection_methods}},
};

const char *td_grpc_service_name(size_t index) {
  return index < TD_COUNT_OF(services) ? services[index].name : NULL;
}

static const td_method *find_in(const struct service *service, td_span name) {
  for (size_t i = 0; i < MAX_TABLES; i++) {
    for (const td_method *method = service->tables[i]; method && method->name; method++) {
      if (td_span_is(name, method->name)) return method;
    }
  }
  return NULL;
}

const td_method *td_method_find(td_span path) {
  if (td_span_take_until(&path, '/').size > 0) return NULL;
  td_span service = td_span_take_until(&path, '/');
  for (size_t i = 0; i < TD_COUNT_OF(services); i++) {
    if (td_span_is(service, services[i].name)) return find_in(&services[i], path);
  }
  return NULL;
}
