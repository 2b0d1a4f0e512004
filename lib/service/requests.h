// The handlers of everything but a send, one for each row of base/requests.h.
#ifndef TD_SERVICE_REQUESTS_H
#define TD_SERVICE_REQUESTS_H

#include "service/store/answer.h"

// On success either the call's reply is filled, or `answer` has begun and stands in for it.
// After TD_WOULD_BLOCK or TD_WOULD_WAIT, finish the answer and run the handler again.
typedef td_code td_handler(td_call *call, const void *message, td_answer *answer);

#define TD_DECLARE_HANDLER(KIND, field, ...) td_handler td_handle_##field;

TD_STORE_REQUESTS(TD_DECLARE_HANDLER)

// Runs the handler of the request's kind.
TD_MUST_USE td_code td_request_handle(td_call *call, const Tensord__V1__Request *request,
                                      td_answer *answer);

#endif
