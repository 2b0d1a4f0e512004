// A plug-in in tensord's own API: its op counts its inputs.
#include <tensord/plugin.h>

static td_code count(void *kernel, td_kernel_context *context) {
  (void)kernel;
  void *data;
  td_code code = td_kernel_allocate_output(context, 0, 0, NULL, &data);
  if (code == TD_OK) *(int64_t *)data = (int64_t)td_kernel_input_count(context);
  return code;
}

td_code td_plugin_init(td_registry *registry, td_error *error) {
  td_signature op = {sizeof op, .name = "Count", .inputs = "x: T", .outputs = "n: int64",
                     .attrs = "T: list(type)"};
  td_kernel_def kernel = {sizeof kernel, .op = "Count", .compute = count};
  td_code code = td_registry_add_op(registry, &op, error);
  return code ? code : td_registry_add_kernel(registry, &kernel, error);
}
