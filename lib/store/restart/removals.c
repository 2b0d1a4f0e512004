#include "store/restart/removals.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/units.h"
#include "store/internal.h"
#include "tensor/names.h"

#define FILE_NAME "removals"
#define PARTIAL_NAME FILE_NAME ".partial"

enum { LINE_SIZE = sizeof "18446744073709551615 \n" + TD_MAX_NAME_SIZE };

// Returns false for a line that is cut short or damaged.
static bool load_line(td_store *store, char *line) {
  char *name = strchr(line, ' ');
  if (!name || !td_ends_with(name, "\n")) return false;
  *name++ = '\0';
  name[strlen(name) - 1] = '\0';
  td_note removal = {{.kind = TD_REMOVAL}, name, .position = TD_EARLIER_LIFE};
  if (td_parse_count(line, 1, store->versions.last, &removal.version, NULL) ||
      td_check_bundle_name(name, NULL))
    return false;
  td_feed_add_removal(&store->feed, removal);
  return true;
}

void td_store_load_removals(td_store *store) {
  int fd = openat(store->devices.state_folder.fd, FILE_NAME, O_RDONLY | O_CLOEXEC);
  FILE *file = fd >= 0 ? fdopen(fd, "r") : NULL;
  if (!file) {
    td_close(fd);
    return;
  }
  store->feed.is_followed = true;
  for (char line[LINE_SIZE]; fgets(line, sizeof line, file) && load_line(store, line);) {
  }
  store->feed.has_unsaved_removals = false;
  fclose(file);
}

static td_code add_line(void *text, const td_note *removal, td_error *error) {
  char line[LINE_SIZE];
  int length = snprintf(line, sizeof line, "%" PRIu64 " %s\n", removal->version, removal->name);
  return td_bytes_append(text, line, (size_t)length, error);
}

static td_code write_file(const td_folder *folder, td_span text, td_error *error) {
  int fd;
  unlinkat(folder->fd, PARTIAL_NAME, 0);
  TD_TRY(td_folder_create(folder, PARTIAL_NAME, &fd, error));
  td_code code = td_write_fully(fd, 0, text.data, text.size, error);
  close(fd);
  if (code == TD_OK && renameat(folder->fd, PARTIAL_NAME, folder->fd, FILE_NAME) != 0)
    code = td_fail_errno(error, errno, "cannot rename");
  if (code) unlinkat(folder->fd, PARTIAL_NAME, 0);
  return code;
}

void td_store_save_removals(td_store *store) {
  td_bytes text = {0};
  td_error error;
  pthread_mutex_lock(&store->lock);
  bool is_due = store->feed.is_followed && store->feed.has_unsaved_removals;
  td_code code = is_due ? td_feed_visit_removals(&store->feed, add_line, &text, &error) : TD_OK;
  if (is_due) store->feed.has_unsaved_removals = false;
  pthread_mutex_unlock(&store->lock);
  if (is_due && code == TD_OK)
    code = write_file(&store->devices.state_folder, td_bytes_span(&text), &error);
  td_bytes_fini(&text);
  if (code == TD_OK) return;
  td_error_prefix(&error, "cannot save the recent removals for followers");
  td_store_notice(store, &error);
}
