// Calls a function or an op. One worker loads the arguments and starts the run, and later another
// worker stores the results. In between, the request occupies only the executor's threads.
#include "base/memory/allocator.h"
#include "base/text.h"
#include "runtime/graph/op.h"
#include "runtime/graph/registry.h"
#include "runtime/graph/signature.h"
#include "runtime/service/bridge.h"
#include "runtime/service/functions/arguments.h"
#include "runtime/service/functions/computation.h"
#include "runtime/service/functions/handlers.h"
#include "runtime/service/functions/table.h"
#include "store/store.h"
#include "tensor/names.h"

struct invocation {
  td_call *call;
  const Tensord__V1__CallRequest *request;
  td_runtime runtime;
  td_registered *registered; // NULL for an op.
  const td_op_def *signature;
  td_attrs attrs;
  td_arguments args;
};

static td_code parse_attr(struct invocation *self, const Tensord__V1__AttrText *text,
                          td_attr *out_attr) {
  td_call *call = self->call;
  const char *name;
  const char *value;
  TD_TRY(td_call_check_known(call, &text->base));
  TD_TRY(td_call_text(call, text->name, &name));
  TD_TRY(td_call_text(call, text->value, &value));
  const td_attr_def *def = td_op_find_attr(self->signature, name);
  if (!def)
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "%s has no attr %s",
                   td_quote(self->signature->name).text, td_quote(name).text);
  if (td_attrs_find(self->attrs, name))
    return td_fail(&call->error, TD_INVALID_ARGUMENT, "attr %s is given twice",
                   td_quote(name).text);
  return td_attr_parse(def, value, &call->arena, out_attr, &call->error);
}

static td_code parse_attrs(struct invocation *self) {
  size_t count = self->request->n_attrs;
  td_attr *items = td_call_allocate(self->call, count, sizeof *items);
  if (!items) return TD_RESOURCE_EXHAUSTED;
  self->attrs.items = items;
  for (size_t i = 0; i < count; self->attrs.count = ++i)
    TD_TRY(parse_attr(self, self->request->attrs[i], &items[i]));
  return TD_OK;
}

// What a run may reach. The computation releases it.
struct reach {
  td_environment environment;
  td_store_bridge bridge;
};

static void release_reach(const td_environment *environment) {
  struct reach *reach = (struct reach *)environment;
  td_store_bridge_fini(&reach->bridge);
  td_deallocate(td_request_allocator(reach->bridge.service, 0), reach, sizeof *reach);
}

static td_code start(struct invocation *self, td_function *function) {
  td_call *call = self->call;
  struct reach *reach =
      td_allocate(td_request_allocator(call->service, 0), sizeof *reach, &call->error);
  if (!reach) return TD_RESOURCE_EXHAUSTED;
  reach->environment = td_store_bridge_init(&reach->bridge, call);
  td_computation_plan plan = {.allocator = self->runtime.allocator,
                              .function = function,
                              .args = self->args.tensors,
                              .arg_count = self->args.count,
                              .names_results = true,
                              .waker = call->waker,
                              .environment = &reach->environment,
                              .release = release_reach};
  TD_TRY(td_computation_start(&plan, &call->computation, &call->error));
  call->has_effects =
      self->registered ? self->registered->has_effects : self->signature->is_stateful;
  return TD_OK;
}

static td_code instantiate_and_start(struct invocation *self) {
  td_error *error = &self->call->error;
  td_function *function;
  if (self->registered && self->signature->attr_count == 0) {
    TD_TRY(td_registered_instance(self->registered, &function, error));
    return start(self, function);
  }
  td_dtype *types = td_call_allocate(self->call, self->args.count, sizeof *types);
  if (!types) return TD_RESOURCE_EXHAUSTED;
  for (size_t i = 0; i < self->args.count; i++)
    types[i] = td_tensor_view(self->args.tensors[i]).dtype;
  td_function_options options = {.struct_size = sizeof options,
                                 .library = self->registered ? self->registered->library : NULL,
                                 .name = self->signature->name,
                                 .attrs = self->attrs,
                                 .arg_types = types,
                                 .arg_count = self->args.count};
  TD_TRY(td_function_create(self->runtime.executor, &options, &function, error));
  td_code code = start(self, function);
  td_function_release(function);
  return code;
}

static td_code prepare_and_start(struct invocation *self) {
  TD_TRY(parse_attrs(self));
  for (size_t i = 0; i < self->request->n_args; i++)
    TD_TRY(td_arguments_add(&self->args, self->call, self->request->args[i]));
  return instantiate_and_start(self);
}

static td_code begin(td_call *call, const Tensord__V1__CallRequest *request, const char *name) {
  td_functions *functions = call->service->functions;
  struct invocation self = {
      .call = call, .request = request, .runtime = td_functions_runtime(functions)};
  // Anyone may call an op, and no function has an op's name.
  if (td_principal_may(td_call_principal(call), TD_TO_READ, name))
    self.registered = td_functions_find(functions, name);
  else if (!td_registry_find_op(self.runtime.registry, name))
    return td_call_authorize(call, TD_TO_READ, name);
  self.signature =
      self.registered ? self.registered->entry : td_registry_find_op(self.runtime.registry, name);
  if (!self.signature)
    return td_fail(&call->error, TD_NOT_FOUND, "there is no function or op %s",
                   td_quote(name).text);
  td_arguments_init(&self.args, self.runtime.allocator);
  td_code code = prepare_and_start(&self);
  td_arguments_fini(&self.args);
  td_registered_release(self.registered);
  return code;
}

static td_code finish(td_call *call, const char *into, td_device *device) {
  td_bundle_parts parts;
  TD_TRY(td_computation_results(call->computation, &parts, &call->error));
  TD_TRY(td_call_check_wanted(call));
  parts.name = into;
  td_commit commit;
  td_terms terms = {.may_block = true, .quota = td_call_quota(call)};
  TD_TRY(td_store_place(call->service->store, device, &parts, terms, &commit, &call->error));
  td_call_report_commit(call, commit);
  return TD_OK;
}

td_code td_handle_call(td_call *call, const void *message, td_answer *answer) {
  (void)answer;
  if (call->computation && !td_computation_is_done(call->computation))
    return td_call_sleep(call, UINT64_MAX);
  if (!call->may_block) return TD_WOULD_BLOCK;
  const Tensord__V1__CallRequest *request = message;
  const char *name;
  const char *into;
  const char *device_name;
  td_device *device;
  TD_TRY(td_call_text(call, request->function, &name));
  TD_TRY(td_call_text(call, request->into, &into));
  TD_TRY(td_call_text(call, request->device, &device_name));
  TD_TRY(td_check_bundle_name(into, &call->error));
  TD_TRY(td_store_choose_device(call->service->store, device_name, &device, &call->error));
  if (call->computation) return finish(call, into, device);
  TD_TRY(begin(call, request, name));
  return td_call_sleep(call, UINT64_MAX);
}
