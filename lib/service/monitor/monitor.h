// The pages that a monitor reads, whatever version of HTTP it speaks.
#ifndef TD_SERVICE_MONITOR_MONITOR_H
#define TD_SERVICE_MONITOR_MONITOR_H

#include "service/call.h"
#include "wire/http.h"

// Both functions put the body of the response in `text`, which must be empty. The caller finishes
// it.

// Sets `out_is_admitted` to whether the peer was.
td_http_response td_monitor_answer(const td_service *service, td_peer *peer,
                                   const td_http_request *request, td_bytes *text,
                                   bool *out_is_admitted);

// A response of one line.
td_http_response td_monitor_say(const char *status, const char *line, td_bytes *text);

#endif
