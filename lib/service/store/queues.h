// What the requests about queues share, among themselves and with a send that is a push.
#ifndef TD_SERVICE_STORE_QUEUES_H
#define TD_SERVICE_STORE_QUEUES_H

#include "service/call.h"
#include "store/queue/queue.h"

// Gives the call its party, unless it has one.
TD_MUST_USE td_code td_call_need_party(td_call *call);

// Returns TD_WOULD_BLOCK for a change to a queue. `device` is NULL for the queue's own.
TD_MUST_USE td_code td_call_block_on_queue(td_call *call, const char *name, td_device *device);

TD_MUST_USE td_code td_call_queue_name(td_call *call, ProtobufCBinaryData field,
                                       const char **out_name);

// Checks a request's `lease_ms`, and gives the default for 0.
TD_MUST_USE td_code td_call_lease_time(td_call *call, uint64_t lease_ms, uint64_t *out_lease_ms);

// Confirms the request's items, in the queue `name`. It may return TD_WOULD_BLOCK.
TD_MUST_USE td_code td_call_confirm(td_call *call, const char *name,
                                    const Tensord__V1__LeaseRequest *request);

// Pushes

// Gives the terms of a header that has `push`, in the call's arena.
TD_MUST_USE td_code td_push_read_terms(td_call *call, const Tensord__V1__SendHeader *header,
                                       const td_push_terms **out_terms);

// Call it ahead of each attempt to commit a push. It may return TD_WOULD_WAIT.
TD_MUST_USE td_code td_push_take_turn(td_call *call, const char *name, const td_push_terms *terms);

// Takes the result of that attempt, and prepares the call for TD_WOULD_BLOCK or TD_WOULD_WAIT.
TD_MUST_USE td_code td_push_go_on(td_call *call, const char *name, const td_push_terms *terms,
                                  td_device *device, td_code code);

#endif
