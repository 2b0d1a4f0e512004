// In place of libFuzzer: gives the target that it is named for each line of that target's corpus.
#include <stdio.h>
#include <stdlib.h>

#include "tests/fuzz/fuzz.h"

// The copy has its exact size, so that AddressSanitizer sees a read past its end.
static void replay(const char *hex) {
  td_bytes input = {0};
  append_hex(&input, hex);
  uint8_t *copy = memcpy(malloc(input.size), input.data, input.size);
  size_t size = input.size;
  td_bytes_fini(&input);
  LLVMFuzzerTestOneInput(copy, size);
  free(copy);
}

static void test_corpus(void **state) {
  td_path path;
  snprintf(path.text, sizeof path.text, "tests/fuzz/corpus/%s.hex", (const char *)*state);
  FILE *file = fopen(path.text, "re");
  assert_non_null(file);
  size_t count = 0;
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, file) > 0;) {
    line[strcspn(line, " \n")] = '\0'; // A space starts a comment.
    if (*line) replay(line);
    count++;
  }
  free(line);
  fclose(file);
  assert_true(count > 0);
}

int main(int argc, char **argv) {
  (void)argc;
  const char *target = td_path_leaf(argv[0]);
  const struct CMUnitTest tests[] = {{target, test_corpus, NULL, NULL, (void *)target}};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
