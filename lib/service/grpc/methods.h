// The gRPC services, and their methods.
#ifndef TD_SERVICE_GRPC_METHODS_H
#define TD_SERVICE_GRPC_METHODS_H

#include "service/grpc/rpc.h"

extern const td_method td_store_request_methods[];
extern const td_method td_store_send_methods[];
extern const td_method td_health_methods[];
extern const td_method td_reflection_methods[];
extern const td_method td_worker_methods[];
extern const td_method td_context_methods[];
extern const td_method td_enqueue_methods[];
extern const td_method td_component_methods[];
extern const td_method td_recv_tensor_methods[];

// Gives each full name in turn, and NULL past the last.
const char *td_grpc_service_name(size_t index);

// `path` is /SERVICE/METHOD. Returns NULL if there is no such method.
const td_method *td_method_find(td_span path);

#endif
