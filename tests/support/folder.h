// Setup and teardown for a test that works in an empty folder. Its state is the folder's path.
#ifndef TD_TESTS_FOLDER_H
#define TD_TESTS_FOLDER_H

#include "base/bytes.h"

int folder_setup(void **state);
int folder_teardown(void **state);
#define folder_test(test) cmocka_unit_test_setup_teardown(test, folder_setup, folder_teardown)

td_bytes read_file(const char *path);
void write_file(const char *path, const void *data, size_t size);

// The names in a folder, sorted, each with a space after it. The next call overwrites them.
const char *list_folder(const char *path);

#endif
