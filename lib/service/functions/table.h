// The daemon's registered functions, by name. Any thread may use it.
#ifndef TD_SERVICE_FUNCTIONS_TABLE_H
#define TD_SERVICE_FUNCTIONS_TABLE_H

#include "service/functions/registered.h"
#include "tensord/store.h"

typedef struct td_functions td_functions;

// Takes up those that the store's state folder has, if there is one, and keeps the later ones
// there. Their ops are not looked for until they are called, so a missing plug-in loses none of
// them.
TD_MUST_USE td_code td_functions_create(td_runtime runtime, const td_store *store,
                                        td_functions **out_functions, td_error *error);

// Accepts NULL.
void td_functions_destroy(td_functions *functions);

td_runtime td_functions_runtime(const td_functions *functions);

// These two block until the change would survive a power cut. The first retains the function, and
// the second fails with TD_NOT_FOUND.
TD_MUST_USE td_code td_functions_put(td_functions *functions, td_registered *function,
                                     td_error *error);
TD_MUST_USE td_code td_functions_remove(td_functions *functions, const char *name, td_error *error);

// Returns NULL if there is none. The caller releases the result.
td_registered *td_functions_find(td_functions *functions, const char *name);

// As td_store_list, but neither text may be NULL.
size_t td_functions_list(td_functions *functions, const char *prefix, const char *after,
                         td_registered **out_functions, size_t capacity);

#endif
