// Apart from fuzz.c, so that only the targets that run ops link the kernels.
#include "tests/fuzz/fuzz.h"

static td_registry *registry;

const td_registry *fuzz_registry(void) {
  if (!registry) assert_ok(td_registry_create(&registry, &last_error));
  return registry;
}

td_executor *create_executor(void) {
  td_executor_options options = {.struct_size = sizeof options,
                                 .registry = fuzz_registry(),
                                 .allocator = td_pool_allocator(fuzz_pool()),
                                 .threads = 1};
  td_executor *executor = NULL;
  assert_ok(td_executor_create(&options, &executor, &last_error));
  return executor;
}
