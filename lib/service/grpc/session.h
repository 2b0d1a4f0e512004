// A session in HTTP/2: many gRPC calls at once, and a monitor's requests.
#ifndef TD_SERVICE_GRPC_SESSION_H
#define TD_SERVICE_GRPC_SESSION_H

#include "service/session.h"

TD_MUST_USE td_code td_grpc_create(const td_service *service, td_peer *peer,
                                   td_session **out_session, td_error *error);

#endif
