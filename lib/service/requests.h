// The handlers of everything but a send.
#ifndef TD_SERVICE_REQUESTS_H
#define TD_SERVICE_REQUESTS_H

#include "service/answer.h"

// On success either the call's reply is filled, or `answer` has a bundle and stands in for it.
TD_MUST_USE td_code td_request_handle(td_call *call, const Tensord__V1__Request *request,
                                      td_answer *answer);

#endif
