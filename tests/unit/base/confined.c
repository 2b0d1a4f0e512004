#include "base/confined.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/folder.h"
#include "tests/support/unit.h"

static td_path root;

static td_path absolute(const char *folder, const char *path) {
  td_path whole;
  snprintf(whole.text, sizeof whole.text, "%s/%s", folder, path);
  return whole;
}

// A file inside has one byte, and one outside has two.
static void lay_out(const char *folder) {
  assert_ok(td_confined_root("root", &root, &last_error));
  assert_int_equal(mkdir("root/in", 0700) | mkdir("root2", 0700) | mkfifo("root/fifo", 0600), 0);
  write_file("root/in/file", "1", 1);
  write_file("root2/file", "22", 2);
  const char *links[][2] = {{"root", "alias"},          {"in", "root/near"},
                            {"in/file", "root/file"},   {"../root2", "root/away"},
                            {"loop", "root/loop"},      {"../root2/file", "root/stolen"},
                            {"../new", "root/dangling"}};
  for (size_t i = 0; i < TD_COUNT_OF(links); i++)
    assert_int_equal(symlink(links[i][0], links[i][1]), 0);
  assert_int_equal(symlink(absolute(folder, "root/in").text, "root/far"), 0);
}

static td_code open_inside(const char *path) {
  int fd;
  uint64_t size;
  TD_TRY(td_confined_open(root.text, path, &fd, &size, &last_error));
  close(fd);
  assert_int_equal(size, 1);
  return TD_OK;
}

static td_code make_parent(const char *path) {
  int fd;
  TD_TRY(td_confined_open_parent(root.text, path, true, &fd, &last_error));
  close(fd);
  return TD_OK;
}

static void links_that_stay_inside_are_followed(void **state) {
  lay_out(*state);
  const char *paths[] = {"root/in/file",  "alias/in/file", "root/near/file",
                         "root/far/file", "root/file",     "./root//in/../in/./file"};
  for (size_t i = 0; i < TD_COUNT_OF(paths); i++) {
    assert_ok(open_inside(paths[i]));
    assert_ok(open_inside(absolute(*state, paths[i]).text));
  }
  assert_fails(open_inside("root/in/absent"), TD_NOT_FOUND, "root/in/absent");
  assert_fails(open_inside("root/fifo"), TD_FAILED_PRECONDITION, "not a regular file");
  assert_fails(open_inside("root"), TD_FAILED_PRECONDITION, "not a regular file");
  assert_int_not_equal(open_inside("root/loop"), TD_OK);
  assert_ok(make_parent("alias/far/a/b/file"));
  assert_string_equal(list_folder("root/in/a"), "b ");
}

static void nothing_outside_is_opened_made_or_removed(void **state) {
  lay_out(*state);
  const char *paths[] = {
      "root2/file",         "root2/absent/file",         "root/../root2/file", "root/away/file",
      "root/away/new/file", "root/new/../../root2/file", "root2/../root/file", "file"};
  for (size_t i = 0; i < TD_COUNT_OF(paths); i++) {
    assert_fails(open_inside(paths[i]), TD_PERMISSION_DENIED, "give an absolute path");
    assert_fails(make_parent(absolute(*state, paths[i]).text), TD_PERMISSION_DENIED, root.text);
  }
  assert_fails(open_inside("root/stolen"), TD_PERMISSION_DENIED, "does not lead into");
  assert_int_not_equal(make_parent("root/dangling/file"), TD_OK);
  assert_int_equal(unlink("root2/file") | unlink("root/in/file"), 0);
  td_confined_remove_parent(root.text, "root/away/file");
  td_confined_remove_parent(root.text, "root/near/file");
  assert_string_equal(list_folder("."), "alias root root2 ");
  assert_string_equal(list_folder("root2"), "");
  assert_int_not_equal(access("root/in", F_OK), 0);

  assert_ok(td_confined_root("root2", &root, &last_error));
  td_confined_remove_parent(root.text, "root2/file");
  assert_int_equal(access("root2", F_OK), 0);
}

static void *swap_folders(void *is_done) {
  while (!*(atomic_bool *)is_done)
    renameat2(AT_FDCWD, "root/in", AT_FDCWD, "root/away", RENAME_EXCHANGE);
  return NULL;
}

static void a_folder_that_becomes_a_link_leads_nowhere(void **state) {
  lay_out(*state);
  atomic_bool is_done = false;
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, swap_folders, &is_done), 0);
  size_t escapes = 0;
  for (int i = 0; i < 3000; i++) {
    int fd;
    uint64_t size;
    if (td_confined_open(root.text, "root/in/file", &fd, &size, NULL)) continue;
    escapes += size != 1;
    close(fd);
  }
  is_done = true;
  pthread_join(thread, NULL);
  assert_int_equal(escapes, 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {folder_test(links_that_stay_inside_are_followed),
                                     folder_test(nothing_outside_is_opened_made_or_removed),
                                     folder_test(a_folder_that_becomes_a_link_leads_nowhere)};
  return cmocka_run_group_tests_name("confined", tests, NULL, NULL);
}
