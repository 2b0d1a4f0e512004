#include "tests/fuzz/reading.h"

#include <stdlib.h>

#include "tensor/view.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_READ = 1 << 20, SMALL_SIZE = 4 << 10 };

void read_tensors(td_contents contents, read_function *read, void *source) {
  uint64_t seed = contents.count;
  size_t total = 0;
  for (size_t i = 0; i < contents.count; i++) {
    const td_view *view = &contents.tensors[i];
    assert_ok(td_view_check(view, &last_error));
    for (size_t offset = 0, size; offset < view->size; offset += size, total += size) {
      size_t left = view->size - offset;
      size = total < SMALL_SIZE ? next_piece(&seed, left) : td_min(left, MOST_READ);
      void *piece = malloc(size);
      td_code code = read(source, i, offset, piece, size, &last_error);
      free(piece);
      if (!succeeded(code) || total > MOST_READ) return;
    }
  }
}
