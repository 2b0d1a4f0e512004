// The names of nodes and tensors, and ordered sets of them.
#ifndef TD_GRAPH_NAME_SET_H
#define TD_GRAPH_NAME_SET_H

#include <bsd/sys/tree.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/span.h"

enum { TD_CONTROL_INDEX = -1 };

// `node:index`, or `^node`. A plain name has the index 0.
typedef struct td_tensor_id {
  td_span name;
  int32_t index;
} td_tensor_id;

static inline td_tensor_id td_plain_id(const char *name) {
  return (td_tensor_id){td_span_of(name), 0};
}

// As in a GraphDef. Text of any other form is taken for a node's name, which it cannot be.
td_tensor_id td_tensor_id_parse(const char *text);

// These return NULL for TD_RESOURCE_EXHAUSTED. The first always shows the index.
const char *td_tensor_id_text(td_tensor_id id, td_arena *arena, td_error *error);
char *td_name_format(td_arena *arena, td_error *error, const char *format, ...) TD_PRINTF(3);

bool td_is_node_name(td_span name);

// It belongs to whoever added it, and so does its name.
typedef struct td_name_entry {
  td_tensor_id id;
  void *value;
  RB_ENTRY(td_name_entry) link;
} td_name_entry;

// Starts zeroed, and needs no freeing.
typedef RB_HEAD(td_name_set, td_name_entry) td_name_set;

// Returns NULL, or else the entry that is there already, and then adds nothing.
td_name_entry *td_name_set_insert(td_name_set *set, td_name_entry *entry);

void td_name_set_remove(td_name_set *set, td_name_entry *entry);

// Returns the entry of that name, made in the arena with a NULL value if there was none. NULL means
// TD_RESOURCE_EXHAUSTED.
td_name_entry *td_name_set_add(td_name_set *set, td_tensor_id id, td_arena *arena, td_error *error);

// These return NULL if there is none. The entry after NULL is the first.
td_name_entry *td_name_set_find(const td_name_set *set, td_tensor_id id);
void *td_name_set_value(const td_name_set *set, td_tensor_id id);
td_name_entry *td_name_set_next(const td_name_set *set, td_name_entry *entry);

// Whether it has this name, or one that starts with this name and a `/`.
bool td_name_set_covers(const td_name_set *set, const char *name);

typedef struct td_name_list {
  char text[800];
} td_name_list;

// For a message: as many of the names as fit, and a count of the rest.
td_name_list td_name_set_list(const td_name_set *set);

#endif
