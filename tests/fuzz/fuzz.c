#include "tests/fuzz/fuzz.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "tensor/content.h"
#include "tests/support/folder.h"

static td_pool *pool;
static char *folder;
static bool is_folder_used;

static int remove_inner(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status;
  (void)kind;
  return place->level > 0 ? remove(path) : 0;
}

static void empty_folder(void) {
  enum { DESCRIPTORS = 16 };
  if (is_folder_used) nftw(folder, remove_inner, DESCRIPTORS, FTW_DEPTH | FTW_PHYS);
  is_folder_used = false;
}

static void remove_folder(void) {
  empty_folder();
  rmdir(folder);
}

static void make_folder(void) {
  const char *parent = getenv("TMPDIR");
  assert_true(asprintf(&folder, "%s/tensord-fuzz-XXXXXX", parent ? parent : P_tmpdir) > 0);
  assert_non_null(mkdtemp(folder));
  assert_int_equal(atexit(remove_folder), 0);
  assert_int_equal(setenv("TMPDIR", folder, true), 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  fuzz((td_span){data, size});
  assert_int_equal(td_pool_used(fuzz_pool()), 0);
  empty_folder();
  return 0;
}

td_pool *fuzz_pool(void) {
  if (!pool) assert_ok(td_pool_create(FUZZ_POOL_LIMIT, &pool, &last_error));
  return pool;
}

td_path fuzz_path(const char *name) {
  if (!folder) make_folder();
  is_folder_used = true;
  td_path path;
  snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
  return path;
}

td_path fuzz_file(const char *name, td_span content) {
  td_path path = fuzz_path(name);
  write_file(path.text, content.data, content.size);
  return path;
}

bool next_part(td_span *input, td_field *out_part) {
  while (input->size > 0 && td_field_next(input, 0, out_part, NULL) == TD_OK) {
    if (out_part->type == TD_WIRE_BYTES) return true;
  }
  return false;
}

td_span find_part(td_span input, uint32_t number) {
  for (td_field part; next_part(&input, &part);) {
    if (part.number == number) return part.bytes;
  }
  return td_span_of("");
}

size_t next_piece(uint64_t *seed, size_t left) {
  enum { LARGEST_POWER = 12 };
  uint64_t bound = UINT64_C(1) << random_below(seed, LARGEST_POWER + 1);
  return td_min(left, 1 + random_below(seed, bound));
}

bool succeeded(td_code code) {
  if (code == TD_OK) return true;
  assert_in_range(code, TD_CANCELLED, TD_UNAUTHENTICATED);
  const char *message = last_error.message;
  assert_true(*message);
  for (size_t at = 0, size = strlen(message), length; at < size; at += length) {
    uint32_t character;
    length = td_utf8_decode(message + at, size - at, &character);
    if (length == 0 || td_is_control(character))
      fail_msg("byte %zu is not text: %s", at, td_quote(message).text);
  }
  last_error.message[0] = '\0'; // The next failure must write its own.
  return false;
}

void assert_sound(const td_tensor *tensor) {
  td_view view = td_tensor_view(tensor);
  // Only a resource has a dtype with no name.
  if (td_dtype_name(view.dtype)) assert_ok(td_content_check_all(&view, &last_error));
}
