// The index of a name in a backup folder. The target `stored` covers the format of the other files.
#include "base/limits.h"
#include "client/cli/sync/backup_index.h"
#include "tensor/names.h"
#include "tests/fuzz/fuzz.h"

// An id becomes a file's name, so it must have nothing but digits and its hyphen.
static void assert_usable(const char *name, td_sync_history history) {
  assert_ok(td_check_bundle_name(name, &last_error));
  assert_in_range(history.count, 1, TD_MAX_KEEP);
  for (size_t i = 0; i < history.count; i++) {
    const char *id = history.versions[i].content.text;
    assert_int_equal(strlen(id), TD_CONTENT_ID_SIZE);
    assert_int_equal(strspn(id, "0123456789abcdef-"), TD_CONTENT_ID_SIZE);
    assert_in_range(history.versions[i].keep, 1, TD_MAX_KEEP);
  }
}

static void assert_rewritable(const char *name, td_sync_history history, td_arena *arena) {
  td_path path = fuzz_path("again.json");
  const char *same_name;
  td_sync_history same;
  assert_ok(td_backup_index_write(path.text, name, history, &last_error));
  assert_ok(td_backup_index_read(path.text, arena, &same_name, &same, &last_error));
  assert_string_equal(same_name, name);
  assert_true(td_sync_is_same(same, history));
}

void fuzz(td_span input) {
  td_path path = fuzz_file("history.json", input);
  td_arena arena = {0};
  const char *name;
  td_sync_history history;
  if (succeeded(td_backup_index_read(path.text, &arena, &name, &history, &last_error))) {
    assert_usable(name, history);
    assert_rewritable(name, history, &arena);
  }
  td_arena_fini(&arena);
}
