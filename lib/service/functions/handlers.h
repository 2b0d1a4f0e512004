// The requests about functions and ops.
#ifndef TD_SERVICE_FUNCTIONS_HANDLERS_H
#define TD_SERVICE_FUNCTIONS_HANDLERS_H

#include "service/requests.h"
#include "tensord/function.h"

td_handler td_handle_register_function;
td_handler td_handle_import_graph;
td_handler td_handle_remove_function;
td_handler td_handle_list_functions;
td_handler td_handle_list_ops;
td_handler td_handle_call;

// Checks a function, registers it, and puts its signature in the reply. The texts are those of a
// RegisterFunctionRequest. It blocks.
TD_MUST_USE td_code td_call_register(td_call *call, const char *name, const char *entry,
                                     td_library *library);

#endif
