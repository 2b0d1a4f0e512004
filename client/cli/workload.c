#include "client/cli/workload.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/error.h"
#include "base/limits.h"
#include "base/memory/allocator.h"
#include "base/numbers.h"

enum {
  WARM_UP_ROUNDS = 3,         // A replace alternates between two buffers.
  LONGEST_WARM_UP_ROUND = 64, // The sends of a warm-up go one at a time.
};

struct run {
  td_client *client;
  const td_workload *workload;
  td_send send;
  td_fetch fetch;
};

// One fetch, or `count` sends. Each result that comes makes room for the next post.
static td_code do_round(struct run *self, uint64_t count, td_error *error) {
  if (self->workload->action != TD_SEND) {
    td_bundle_info *info;
    TD_TRY(td_client_fetch(self->client, &self->fetch, &info, error));
    td_bundle_info_free(info);
    return TD_OK;
  }
  for (uint64_t i = 0; i < count; i++) {
    TD_TRY(td_client_post(self->client, &self->send, error));
    TD_TRY(td_client_collect(self->client, NULL, error));
  }
  return TD_OK;
}

static td_code measure(struct run *self, uint64_t milliseconds, double *out_per_second,
                       td_error *error) {
  uint64_t window = self->workload->action == TD_SEND ? self->workload->window : 1;
  TD_TRY(td_client_send(self->client, &self->send, NULL, error));
  for (int i = 0; i < WARM_UP_ROUNDS; i++)
    TD_TRY(do_round(self, td_min(window, LONGEST_WARM_UP_ROUND), error));

  uint64_t started = td_steady_now();
  uint64_t count = window - 1;
  for (uint64_t i = 1; i < window; i++)
    TD_TRY(td_client_post(self->client, &self->send, error));
  do {
    TD_TRY(do_round(self, window, error));
    count += window;
  } while (td_steady_now() - started < 1000 * milliseconds);
  for (uint64_t i = 1; i < window; i++)
    TD_TRY(td_client_collect(self->client, NULL, error));
  *out_per_second = (double)count * 1e6 / (double)(td_steady_now() - started);
  return TD_OK;
}

// A peer that has prefixes must write under one of them.
static td_code choose_name(td_client *client, char *name, size_t capacity, td_error *error) {
  td_daemon_status *status;
  TD_TRY(td_client_status(client, &status, error));
  snprintf(name, capacity, "%sbench-%x-%" PRIx64,
           status->write_prefix_count ? status->write_prefixes[0] : "", (unsigned)getpid(),
           td_wall_now());
  td_daemon_status_free(status);
  return TD_OK;
}

static td_code run_with(td_client *client, const td_workload *workload, void *buffer,
                        uint64_t milliseconds, double *out_per_second, td_error *error) {
  char name[TD_MAX_NAME_SIZE + 1];
  TD_TRY(choose_name(client, name, sizeof name, error));
  int64_t length = (int64_t)workload->size;
  td_view view = {
      .dtype = TD_UINT8, .rank = 1, .dims = &length, .data = buffer, .size = workload->size};
  struct run self = {.client = client,
                     .workload = workload,
                     .send = {.struct_size = sizeof self.send,
                              .name = name,
                              .device = workload->device,
                              .tensors = &view,
                              .count = 1},
                     .fetch = {.struct_size = sizeof self.fetch,
                               .name = name,
                               .buffer = workload->action == TD_FETCH ? buffer : NULL,
                               .capacity = workload->size}};
  td_code code = measure(&self, milliseconds, out_per_second, error);
  // After a failure there may be posts left, which would stand in the way of the removal.
  for (uint64_t i = 0; code && i < workload->window; i++) {
    if (td_client_collect(client, NULL, NULL) == TD_FAILED_PRECONDITION) break;
  }
  td_code removed = td_client_remove(client, name, code ? NULL : error);
  return code ? code : removed;
}

td_code td_workload_run(td_client *client, const td_workload *workload, uint64_t milliseconds,
                        double *out_per_second, td_error *error) {
  td_pool *pool; // For its huge pages.
  TD_TRY(td_pool_create(SIZE_MAX, &pool, error));
  void *buffer = td_allocate(td_pool_allocator(pool), workload->size, error);
  td_code code = buffer ? run_with(client, workload, memset(buffer, 7, workload->size),
                                   milliseconds, out_per_second, error)
                        : TD_RESOURCE_EXHAUSTED;
  td_deallocate(td_pool_allocator(pool), buffer, workload->size);
  td_pool_destroy(pool);
  return code;
}
