// A site is either end of a sync: a daemon, or a backup folder.
#ifndef TD_CLI_SYNC_SITE_H
#define TD_CLI_SYNC_SITE_H

#include "client/cli/cli.h"
#include "client/cli/sync/history.h"

typedef struct td_site td_site;

// The work on one name.
typedef struct td_sync_task {
  const td_cli *cli;
  td_site *source;
  const char *name;
  td_arena arena;
  td_sync_history wanted; // What the source has.
  td_sync_history held;   // What the destination has.
  // The destination's `write` adds to these.
  size_t copied_count;
  uint64_t copied_size;
  uint64_t last_placed; // The number that a daemon gave the last version that was copied.
} td_sync_task;

// Returns false to end the listing. `damage` is NULL, unless a bundle is too damaged for its name
// to be known; `name` then only describes it.
typedef bool td_name_visitor(void *context, const char *name, const td_error *damage);

typedef struct td_site_ops {
  td_code (*list)(td_site *site, const char *prefix, td_name_visitor *visit, void *context,
                  td_error *error);
  // The history is in the arena.
  td_code (*describe)(td_site *site, const char *name, td_arena *arena,
                      td_sync_history *out_history, td_error *error);

  // One version is open at a time. Its contents last until `close`, which must follow even a
  // failure. Its data is read in order, from the start or from a `rewind`, which may be NULL.
  td_code (*open)(td_site *site, const char *name, const td_sync_version *version,
                  td_contents *out_contents, td_error *error);
  td_code (*read)(td_site *site, size_t index, uint64_t offset, void *data, size_t size,
                  td_error *error);
  td_code (*rewind)(td_site *site, td_error *error);
  void (*close)(td_site *site);

  // Changes a device's name to that of the one which this site uses for it. May be NULL.
  td_code (*choose_device)(td_site *site, const char **inout_device, td_error *error);
  // Gives the name the history `task->wanted`, in place of `task->held`.
  td_code (*write)(td_site *site, td_sync_task *task, td_error *error);
  void (*destroy)(td_site *site);
} td_site_ops;

struct td_site {
  const td_site_ops *ops;
  const char *role;     // For messages: "the source" or "the destination".
  bool may_hide_damage; // Whether `describe` leaves the data unread.
};

static inline td_code td_site_blame(const td_site *site, td_code code, td_error *error) {
  return code ? td_wrap(error, code, "%s", site->role) : TD_OK;
}

// Both set `out_site` even if they fail, unless for lack of memory. The caller destroys it.

// The site borrows the client. `fallback_device` is for the bundles whose device the daemon lacks,
// and may be NULL.
TD_MUST_USE td_code td_daemon_site_create(td_client *client, const char *fallback_device,
                                          td_site **out_site, td_error *error);

// A folder that is to be written is made if it is missing.
TD_MUST_USE td_code td_folder_site_create(const char *path, bool is_for_writing, td_site **out_site,
                                          td_error *error);

#endif
