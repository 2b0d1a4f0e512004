// A session in tensord's own frames.
#ifndef TD_SERVICE_NATIVE_SESSION_H
#define TD_SERVICE_NATIVE_SESSION_H

#include "service/session.h"

TD_MUST_USE td_code td_native_create(const td_service *service, td_peer *peer,
                                     td_session **out_session, td_error *error);

#endif
