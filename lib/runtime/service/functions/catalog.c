// The handlers that register, remove and list functions, and the one that lists ops.
#include "base/numbers.h"
#include "base/text.h"
#include "runtime/graph/registry.h"
#include "runtime/service/functions/handlers.h"
#include "runtime/service/functions/table.h"
#include "service/authorize.h"

enum { PAGE_ENTRIES = 64 }; // A page fits in 1 MiB even if every text has the greatest length.

struct listing {
  const char *prefix;
  const char *after;
  size_t limit;
};

static td_code begin_page(td_call *call, size_t capacity) {
  call->reply.signatures = td_call_allocate(call, capacity, sizeof(Tensord__V1__Signature *));
  return call->reply.signatures ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

static td_code add_signature(td_call *call, const td_signature *signature, uint64_t size) {
  Tensord__V1__Signature *entry = td_call_allocate(call, 1, sizeof *entry);
  if (!entry) return TD_RESOURCE_EXHAUSTED;
  tensord__v1__signature__init(entry);
  entry->size = size;
  call->reply.signatures[call->reply.n_signatures++] = entry;
  TD_TRY(td_call_copy_text(call, signature->name, &entry->name));
  TD_TRY(td_call_copy_text(call, signature->inputs, &entry->inputs));
  TD_TRY(td_call_copy_text(call, signature->outputs, &entry->outputs));
  return td_call_copy_text(call, signature->attrs, &entry->attrs);
}

td_code td_call_register(td_call *call, const char *name, const char *entry, td_library *library) {
  td_functions *functions = call->service->functions;
  td_registered *function;
  TD_TRY(begin_page(call, 1));
  TD_TRY(td_registered_create(td_functions_runtime(functions), name, entry, library, &function,
                              &call->error));
  td_code code = td_call_authorize(call, TD_TO_WRITE, function->signature.name);
  if (code == TD_OK) code = td_registered_check(function, &call->error);
  if (code == TD_OK) code = add_signature(call, &function->signature, function->size);
  if (code == TD_OK) code = td_functions_put(functions, function, &call->error);
  td_registered_release(function);
  return code;
}

td_code td_handle_register_function(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (!call->may_block) return TD_WOULD_BLOCK;
  const Tensord__V1__RegisterFunctionRequest *request = message;
  const char *name;
  const char *entry;
  TD_TRY(td_call_text(call, request->name, &name));
  TD_TRY(td_call_text(call, request->entry, &entry));
  if (*name) TD_TRY(td_call_authorize(call, TD_TO_WRITE, name));
  ProtobufCBinaryData one = request->function_def;
  ProtobufCBinaryData all = request->function_def_library;
  if (!one.len == !all.len)
    return td_fail(&call->error, TD_INVALID_ARGUMENT,
                   "give either a FunctionDef or a FunctionDefLibrary, which is not empty");
  td_library *library;
  TD_TRY(td_library_create(td_pool_allocator(call->service->pool), &library, &call->error));
  td_code code = one.len ? td_library_add(library, one.data, one.len, &call->error)
                         : td_library_add_all(library, all.data, all.len, &call->error);
  code =
      code ? td_wrap(&call->error, code, "cannot read the FunctionDef%s", one.len ? "" : "Library")
           : td_call_register(call, name, entry, library);
  td_library_release(library);
  return code;
}

td_code td_handle_remove_function(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (!call->may_block) return TD_WOULD_BLOCK;
  const Tensord__V1__RemoveFunctionRequest *request = message;
  const char *name;
  TD_TRY(td_call_text(call, request->name, &name));
  return td_functions_remove(call->service->functions, name, &call->error);
}

static td_code begin_listing(td_call *call, const Tensord__V1__ListRequest *request,
                             struct listing *out_listing) {
  TD_TRY(td_call_text(call, request->prefix, &out_listing->prefix));
  TD_TRY(td_call_text(call, request->after, &out_listing->after));
  out_listing->limit = request->limit ? td_min(request->limit, PAGE_ENTRIES) : PAGE_ENTRIES;
  return begin_page(call, out_listing->limit);
}

td_code td_handle_list_functions(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  struct listing listing;
  TD_TRY(begin_listing(call, message, &listing));
  td_registered *found[PAGE_ENTRIES + 1];
  td_prefixes own;
  TD_TRY(td_call_authorize_prefix(call, &listing.prefix, &own));
  size_t count = 0;
  for (size_t i = 0; i < own.count; i++)
    count += td_functions_list(call->service->functions, own.items[i], listing.after, found + count,
                               listing.limit + 1 - count);
  call->reply.more_signatures = count > listing.limit;
  td_code code = TD_OK;
  for (size_t i = 0; i < count; td_registered_release(found[i++])) {
    if (code == TD_OK && i < listing.limit)
      code = add_signature(call, &found[i]->signature, found[i]->size);
  }
  return code;
}

td_code td_handle_list_ops(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  struct listing listing;
  TD_TRY(begin_listing(call, message, &listing));
  const td_registry *registry = td_functions_runtime(call->service->functions).registry;
  const td_op_def *op;
  for (size_t i = 0; !call->reply.more_signatures && (op = td_registry_op(registry, i)); i++) {
    if (!td_starts_with(op->name, listing.prefix) || strcmp(op->name, listing.after) <= 0) continue;
    call->reply.more_signatures = call->reply.n_signatures == listing.limit;
    if (!call->reply.more_signatures)
      TD_TRY(add_signature(call, td_registry_signature(registry, i), 0));
  }
  return TD_OK;
}
