// The files that a daemon finds as it starts: a bundle on SHM, links to it, and a registered
// function.
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/service/functions/file.h"
#include "tensord/store.h"
#include "tests/fuzz/any_checksum.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/reading.h"

enum {
  HEADER = 1, // Of the bundle "a" at version 1, without its length.
  DATA = 2,
  FUNCTION = 3, // The names in the file of the function "a".
  LIBRARY = 4,  // The rest of that.
  LINK = 5,     // The name of a hard link to the bundle's file. There may be several.
};

enum { MOST_TENSORS = 16, MOST_BUNDLES = 8 };

static void write_parts(const char *name, td_span start, td_span middle, td_span end) {
  td_bytes file = {0};
  append(&file, start.data, start.size);
  append(&file, middle.data, middle.size);
  append(&file, end.data, end.size);
  fuzz_file(name, td_bytes_span(&file));
  td_bytes_fini(&file);
}

static td_code read_piece(void *bundle, size_t index, uint64_t offset, void *data, size_t size,
                          td_error *error) {
  return td_bundle_read(bundle, index, offset, data, size, error);
}

static void read_bundle(td_bundle *bundle) {
  td_view views[MOST_TENSORS];
  size_t count = td_min(td_bundle_count(bundle), MOST_TENSORS);
  for (size_t i = 0; i < count; i++)
    views[i] = td_bundle_view(bundle, i);
  read_tensors((td_contents){.tensors = views, .count = count}, read_piece, bundle);
}

static void read_bundles(td_store *store) {
  td_bundle *bundles[MOST_BUNDLES];
  for (size_t left = td_store_list(store, NULL, NULL, bundles, MOST_BUNDLES); left-- > 0;) {
    read_bundle(bundles[left]);
    td_bundle_release(bundles[left]);
  }
}

// A name that the file system refuses makes no link.
static void make_links(td_span input) {
  for (td_field part; next_part(&input, &part);) {
    if (part.number != LINK || part.bytes.size == 0 ||
        memchr(part.bytes.data, '/', part.bytes.size))
      continue;
    char name[sizeof "shm/" + NAME_MAX];
    snprintf(name, sizeof name, "shm/%.*s", (int)part.bytes.size, part.bytes.data);
    (void)!link(fuzz_path("shm/a@1.safetensors").text, fuzz_path(name).text);
  }
}

static void load_bundle(td_span header, td_span input) {
  td_path folder = fuzz_path("");
  uint64_t size = header.size;
  assert_int_equal(mkdir(fuzz_path("shm").text, S_IRWXU), 0);
  write_parts("shm/a@1.safetensors", (td_span){(uint8_t *)&size, sizeof size}, header,
              find_part(input, DATA));
  make_links(input);
  td_store_options options = {.struct_size = sizeof options,
                              .pool = fuzz_pool(),
                              .shm_dir = folder.text,
                              .shm_limit = FUZZ_POOL_LIMIT};
  td_store *store = NULL;
  if (succeeded(td_store_create(&options, &store, &last_error))) read_bundles(store);
  td_store_destroy(store);
}

static void load_function(td_span names, td_span library) {
  static const uint64_t head[] = {0, 1}; // The checksum and the format.
  write_parts("a@0.function", (td_span){(const uint8_t *)head, sizeof head}, names, library);
  td_path path = fuzz_path("");
  td_folder folder = {.fd = open(path.text, O_RDONLY | O_CLOEXEC)};
  td_runtime runtime = {fuzz_registry(), create_executor(), td_pool_allocator(fuzz_pool())};
  td_registered *function;
  succeeded(td_function_file_load(&folder, "a@0.function", runtime, &function, &last_error));
  td_registered_release(function);
  td_executor_destroy(runtime.executor);
  close(folder.fd);
}

void fuzz(td_span input) {
  td_span header = find_part(input, HEADER);
  td_span names = find_part(input, FUNCTION);
  if (header.size > 0) load_bundle(header, input);
  if (names.size > 0) load_function(names, find_part(input, LIBRARY));
}
