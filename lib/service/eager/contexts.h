// The table of contexts, by the ids that their clients chose. Any thread may use it. All that
// closes a context may be slow.
#ifndef TD_SERVICE_EAGER_CONTEXTS_H
#define TD_SERVICE_EAGER_CONTEXTS_H

#include "service/eager/context.h"

enum { TD_MAX_CONTEXTS = 4096 };

typedef struct td_contexts {
  td_commons commons;
  uint64_t incarnation; // Random, so that a client can tell that the daemon has restarted.
  pthread_mutex_t lock;
  RB_HEAD(td_context_tree, td_context) tree;
} td_contexts;

void td_contexts_init(td_contexts *contexts, td_allocator *allocator);

// Closes them all. The table may be used again.
void td_contexts_clear(td_contexts *contexts);

// Closes those that have gone unused for too long. Call it every few seconds.
void td_contexts_expire(td_contexts *contexts);

// It replaces a context of the same id, unless that has a later view.
TD_MUST_USE td_code td_contexts_open(td_contexts *contexts, const td_context_terms *terms,
                                     const td_cluster_report *cluster, td_error *error);

// Does nothing if there is no such context, or it has a later view.
void td_contexts_close(td_contexts *contexts, uint64_t id, uint64_t view);

// Counts as a use. Fails with TD_ABORTED. The caller releases the result.
TD_MUST_USE td_code td_contexts_find(td_contexts *contexts, uint64_t id, td_context **out_context,
                                     td_error *error);

uint64_t td_contexts_view(td_contexts *contexts, const td_context *context);

// `view` must be the one after the context's.
TD_MUST_USE td_code td_contexts_set_view(td_contexts *contexts, td_context *context, uint64_t view,
                                         td_error *error);

#endif
