// The core library with no daemon: stores a tensor under a name, and reads it back.
//
//   cc embed.c $(pkg-config --cflags --libs tensord) -o embed && ./embed
#include <inttypes.h>
#include <stdio.h>

#include <tensord/store.h>

static td_code put_and_get(td_pool *pool, td_store *store, td_error *error) {
  const float values[2][3] = {{1, 2, 3}, {4, 5, 6}};
  td_view view = {NULL, TD_FLOAT32, 2, (int64_t[]){2, 3}, values, sizeof values};
  td_tensor *tensor = NULL;
  td_bundle *bundle = NULL;
  td_put put = {.struct_size = sizeof put, .name = "weights", .tensors = &tensor, .count = 1};

  td_code code = td_tensor_create(td_pool_allocator(pool), &view, &tensor, error);
  if (code == TD_OK) code = td_store_put(store, &put, NULL, error);
  if (code == TD_OK) code = td_store_get(store, "weights", &bundle, error);
  if (code == TD_OK) {
    view = td_bundle_view(bundle, 0);
    printf("%s, %" PRIu64 " bytes, on %s\n", td_dtype_name(view.dtype), view.size,
           td_device_name(td_bundle_device(bundle)));
  }
  td_bundle_release(bundle);
  td_tensor_release(tensor);
  return code;
}

int main(void) {
  td_store_options options = {.struct_size = sizeof options};
  td_store *store = NULL;
  td_error error;
  td_code code = td_pool_create(64 << 20, &options.pool, &error);
  if (code == TD_OK) code = td_store_create(&options, &store, &error);
  if (code == TD_OK) code = put_and_get(options.pool, store, &error);
  td_store_destroy(store);
  td_pool_destroy(options.pool);
  if (code != TD_OK) fprintf(stderr, "%s: %s\n", td_code_name(code), error.message);
  return code != TD_OK;
}
