// Every kind of Request, for the daemon and the client library alike. Each row has:
//
//   1. its field of the Request message, in capitals,
//   2. and as it is, which also names its handler and its metrics;
//   3. that field's type;
//   4. its method of tensord.v1.Store, or "" if gRPC has none;
//   5. the action that a peer needs the right to;
//   6. whether a client may repeat it when no answer came. A second change could undo what
//      others did in between, so only what changes nothing, or can happen once, is repeatable.
#ifndef TD_BASE_REQUESTS_H
#define TD_BASE_REQUESTS_H

// clang-format off
#define TD_STORE_REQUESTS(X) \
  X(FETCH,        fetch,        fetch_request,        "Fetch",      TD_TO_READ,  true)  \
  X(STAT,         stat,         fetch_request,        "Stat",       TD_TO_READ,  true)  \
  X(TAKE,         take,         fetch_request,        "Take",       TD_TO_WRITE, false) \
  X(MAP,          map,          fetch_request,        "Map",        TD_TO_READ,  true)  \
  X(SHARE,        share,        fetch_request,        "Share",      TD_TO_WRITE, true)  \
  X(UNSHARE,      unshare,      unshare_request,      "",           TD_TO_READ,  true)  \
  X(LIST,         list,         list_request,         "List",       TD_TO_READ,  true)  \
  X(HISTORY,      history,      history_request,      "History",    TD_TO_READ,  true)  \
  X(WATCH,        watch,        watch_request,        "Watch",      TD_TO_READ,  true)  \
  X(REMOVE,       remove,       remove_request,       "Remove",     TD_TO_WRITE, false) \
  X(COPY,         copy,         copy_request,         "Copy",       TD_TO_WRITE, false) \
  X(ROLLBACK,     rollback,     rollback_request,     "Rollback",   TD_TO_WRITE, false) \
  X(VERIFY,       verify,       verify_request,       "Verify",     TD_TO_READ,  true)  \
  X(OPEN_DRAFT,   open_draft,   send_header,          "OpenDraft",  TD_TO_WRITE, false) \
  X(STAT_DRAFT,   stat_draft,   draft_request,        "StatDraft",  TD_TO_WRITE, true)  \
  X(ABORT_DRAFT,  abort_draft,  draft_request,        "AbortDraft", TD_TO_WRITE, true)  \
  X(RESERVE,      reserve,      reserve_request,      "",           TD_TO_WRITE, true)  \
  X(COMMIT,       commit,       reservation_request,  "",           TD_TO_WRITE, false) \
  X(CANCEL,       cancel,       reservation_request,  "",           TD_TO_READ,  true)  \
  X(POP,          pop,          pop_request,          "Pop",        TD_TO_WRITE, true)  \
  X(CONFIRM,      confirm,      lease_request,        "Confirm",    TD_TO_WRITE, false) \
  X(REQUEUE,      requeue,      lease_request,        "Requeue",    TD_TO_WRITE, true)  \
  X(RENEW,        renew,        lease_request,        "Renew",      TD_TO_WRITE, true)  \
  X(LIST_QUEUES,  list_queues,  list_request,         "ListQueues", TD_TO_READ,  true)  \
  X(REMOVE_QUEUE, remove_queue, remove_queue_request, "RemoveQueue", TD_TO_WRITE, false) \
  X(DEVICES,      devices,      devices_request,      "Devices",    TD_TO_READ,  true)  \
  X(STATUS,       status,       status_request,       "Status",     TD_TO_READ,  true)  \
  X(CLIENTS,      clients,      clients_request,      "Clients",    TD_TO_READ,  true)  \
  X(DROP_CLIENT,  drop_client,  drop_client_request,  "DropClient", TD_TO_WRITE, false) \
  X(PREFIXES,     prefixes,     prefixes_request,     "Prefixes",   TD_TO_READ,  true)  \
  X(AUTHENTICATE, authenticate, authenticate_request, "",           TD_TO_READ,  true)  \
  X(AWAIT_FOLLOWERS, await_followers, await_followers_request, "AwaitFollowers", TD_TO_READ, true) \
  X(FOLLOW,       follow,       follow_request,       "",           TD_TO_READ,  true)  \
  X(REPORT,       report,       report_request,       "",           TD_TO_READ,  true)  \
  X(RELAY,        relay,        relay_request,        "",           TD_TO_READ,  true)

// The TensorFlow runtime handles these.
#define TD_RUNTIME_REQUESTS(X) \
  X(REGISTER_FUNCTION, register_function, register_function_request, "RegisterFunction", TD_TO_WRITE, false) \
  X(IMPORT_GRAPH,      import_graph,      import_graph_request,      "ImportGraph",      TD_TO_WRITE, false) \
  X(REMOVE_FUNCTION,   remove_function,   remove_function_request,   "RemoveFunction",   TD_TO_WRITE, false) \
  X(LIST_FUNCTIONS,    list_functions,    list_request,              "ListFunctions",    TD_TO_READ,  true)  \
  X(LIST_OPS,          list_ops,          list_request,              "ListOps",          TD_TO_READ,  true)  \
  X(CALL,              call,              call_request,              "Call",             TD_TO_WRITE, false)
// clang-format on

#define TD_REQUESTS(X) TD_STORE_REQUESTS(X) TD_RUNTIME_REQUESTS(X)

#endif
