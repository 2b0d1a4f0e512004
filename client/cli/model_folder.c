#include "client/cli/model_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/bytes.h"
#include "base/file.h"
#include "base/numbers.h"
#include "client/cli/paths.h"
#include "client/cli/shards.h"
#include "format/foreign.h"

#define CONFIG "config.json"
#define WEIGHTS_KEY "transformers_weights"
#define SAFETENSORS ".safetensors"

typedef enum library { TRANSFORMERS, DIFFUSERS, PEFT } library;

static const char *const merged_names[] = {[TRANSFORMERS] = "model" SAFETENSORS,
                                           [DIFFUSERS] = "diffusion_pytorch_model" SAFETENSORS,
                                           [PEFT] = "adapter_model" SAFETENSORS};

// A file's name is the head and the tail, with a variant such as ".fp16" between them or not. Each
// library's rows are in the order in which it looks: transformers prefers one file to an index, and
// diffusers an index to one file.
static const struct layout {
  const char *head;
  const char *tail;
  library library;
  bool is_pickle;
} layouts[] = {
    {"model", SAFETENSORS, TRANSFORMERS, false},
    {"model.safetensors.index", ".json", TRANSFORMERS, false},
    {"model.safetensors", ".index.json", TRANSFORMERS, false},
    {"pytorch_model", ".bin", TRANSFORMERS, true},
    {"pytorch_model.bin.index", ".json", TRANSFORMERS, true},
    {"diffusion_pytorch_model.safetensors.index", ".json", DIFFUSERS, false},
    {"diffusion_pytorch_model.safetensors", ".index.json", DIFFUSERS, false},
    {"diffusion_pytorch_model", SAFETENSORS, DIFFUSERS, false},
    {"diffusion_pytorch_model", ".bin", DIFFUSERS, true},
    {"diffusion_pytorch_model.bin.index", ".json", DIFFUSERS, true},
    {"adapter_model", SAFETENSORS, PEFT, false},
    {"adapter_model", ".bin", PEFT, true},
};

struct listing {
  const char **names; // Sorted, and without the hidden ones.
  size_t count;
};

// A file whose name fits a layout.
struct weights {
  const char *name;
  const struct layout *layout;
  const char *variant; // It points into the name, and is not terminated.
  size_t variant_size;
};

static td_code read_names(DIR *folder, td_arena *arena, td_bytes *names, td_error *error) {
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(folder);
    if (!entry) return errno ? td_fail_errno(error, errno, "cannot list") : TD_OK;
    if (entry->d_name[0] == '.') continue;
    const char *name = td_arena_copy(arena, entry->d_name, strlen(entry->d_name), error);
    if (!name) return TD_RESOURCE_EXHAUSTED;
    TD_TRY(td_bytes_append(names, (const void *)&name, sizeof name, error));
  }
}

static td_code list_folder(td_arena *arena, const char *path, td_bytes *names,
                           struct listing *out_listing, td_error *error) {
  DIR *folder = opendir(path);
  if (!folder) return td_fail_errno(error, errno, "cannot list");
  td_code code = read_names(folder, arena, names, error);
  closedir(folder);
  *out_listing = (struct listing){(const char **)names->data, names->size / sizeof(char *)};
  if (out_listing->count > 0)
    qsort(out_listing->names, out_listing->count, sizeof(char *), td_compare_strings);
  return code;
}

static bool has(const struct listing *listing, const char *name) {
  return listing->count > 0 &&
         bsearch(&name, listing->names, listing->count, sizeof name, td_compare_strings);
}

// Whether the name has a part such as "00001-of-00002", with more than one shard in all.
static bool is_shard(const char *name) {
  for (const char *of = name; (of = strstr(of, "-of-")); of++) {
    if (of > name && strchr("0123456789", of[-1]) && strtol(of + strlen("-of-"), NULL, 10) > 1)
      return true;
  }
  return false;
}

static td_code read_text(int fd, td_arena *arena, char **out_text, size_t *out_size,
                         td_error *error) {
  struct stat status;
  if (fd < 0 || fstat(fd, &status) != 0) return td_fail_errno(error, errno, "cannot open");
  *out_text = td_arena_allocate(arena, (uint64_t)status.st_size, 1, error);
  if (!*out_text) return TD_RESOURCE_EXHAUSTED;
  return td_read_fully(fd, 0, *out_text, (size_t)status.st_size, out_size, error);
}

static td_code copy_configured_name(const json_t *value, td_arena *arena, const char **out_name,
                                    td_error *error) {
  if (!value || json_is_null(value)) return TD_OK;
  const char *name = json_string_value(value);
  if (!td_stays_inside(name) ||
      !(td_ends_with(name, SAFETENSORS) || td_ends_with(name, TD_INDEX_SUFFIX)))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "\"" WEIGHTS_KEY "\" must name a *" SAFETENSORS " or *" TD_INDEX_SUFFIX
                   " inside the folder");
  *out_name = td_arena_copy(arena, name, strlen(name), error);
  return *out_name ? TD_OK : TD_RESOURCE_EXHAUSTED;
}

// Leaves `out_name` alone unless the configuration names the weights.
static td_code find_configured(td_arena *arena, const char *folder, const char **out_name,
                               td_error *error) {
  const char *path = td_join_path(arena, folder, CONFIG, error);
  if (!path) return TD_RESOURCE_EXHAUSTED;
  char *text;
  size_t size;
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  td_code code = read_text(fd, arena, &text, &size, error);
  td_close(fd);
  // Python writes Infinity into some configurations, which is no JSON. So only a configuration
  // that mentions the key is parsed.
  if (code || !memmem(text, size, WEIGHTS_KEY, strlen(WEIGHTS_KEY))) return code;
  json_t *config;
  TD_TRY(td_load_json_file(path, &config, error));
  code = copy_configured_name(json_object_get(config, WEIGHTS_KEY), arena, out_name, error);
  json_decref(config);
  return code;
}

// The libraries take no notice of an adapter's weights without its configuration.
static bool recognise(const struct listing *listing, const char *name, struct weights *out_file) {
  if (is_shard(name)) return false;
  for (const struct layout *layout = layouts; layout < layouts + TD_COUNT_OF(layouts); layout++) {
    if (!td_starts_with(name, layout->head)) continue;
    const char *rest = name + strlen(layout->head);
    if (*rest != '.' || !td_ends_with(rest, layout->tail)) continue;
    *out_file = (struct weights){name, layout, rest, strlen(rest) - strlen(layout->tail)};
    return layout->library != PEFT || has(listing, "adapter_config.json");
  }
  return false;
}

// Weights without a variant come before any with one.
static bool is_preferred(const struct weights *file, const struct weights *other) {
  if (!file->variant_size != !other->variant_size) return !file->variant_size;
  return file->layout < other->layout;
}

static td_code check_unambiguous(const struct weights *best, const struct weights *other,
                                 td_error *error) {
  bool is_same_variant = best->variant_size == other->variant_size &&
                         memcmp(best->variant, other->variant, best->variant_size) == 0;
  bool is_same_library = best->layout->library == other->layout->library;
  if (is_same_library && (is_same_variant || !best->variant_size)) return TD_OK;
  bool has_adapter = best->layout->library == PEFT || other->layout->library == PEFT;
  return td_fail(error, TD_INVALID_ARGUMENT, "it has %s, %s and %s; name the files to send",
                 is_same_library ? "several variants"
                 : has_adapter   ? "both a model and an adapter"
                                 : "weights for both transformers and diffusers",
                 td_quote(best->name).text, td_quote(other->name).text);
}

// Leaves `out_names` alone if no file has a name that the libraries know.
static td_code find_standard(const struct listing *listing, td_weights_names *out_names,
                             td_error *error) {
  struct weights best = {0};
  struct weights file;
  for (size_t i = 0; i < listing->count; i++) {
    if (recognise(listing, listing->names[i], &file) && (!best.name || is_preferred(&file, &best)))
      best = file;
  }
  if (!best.name) return TD_OK;
  for (size_t i = 0; i < listing->count; i++) {
    if (recognise(listing, listing->names[i], &file))
      TD_TRY(check_unambiguous(&best, &file, error));
  }
  if (best.layout->is_pickle)
    return td_fail(error, TD_INVALID_ARGUMENT, "its weights, %s, are %s", td_quote(best.name).text,
                   td_foreign_text(TD_FOREIGN_PICKLE));
  *out_names = (td_weights_names){.found = best.name, .merged = merged_names[best.layout->library]};
  return TD_OK;
}

// Counts the names with this ending, and gives the last of them.
static size_t find_by_suffix(const struct listing *listing, const char *suffix,
                             const char **out_name) {
  size_t count = 0;
  for (size_t i = 0; i < listing->count; i++) {
    if (!td_ends_with(listing->names[i], suffix)) continue;
    *out_name = listing->names[i];
    count++;
  }
  return count;
}

// Names a model in a format that tensord does not read, if the folder has one.
static td_code refuse_foreign_model(td_arena *arena, const char *folder,
                                    const struct listing *listing, td_error *error) {
  for (size_t i = 0; i < listing->count; i++) {
    const char *path = td_join_path(arena, folder, listing->names[i], error);
    if (!path) return TD_RESOURCE_EXHAUSTED;
    td_foreign kind = td_recognize_path(path);
    if (kind >= TD_FOREIGN_LFS_POINTER)
      return td_fail(error, TD_INVALID_ARGUMENT, "it has no " SAFETENSORS " file, and %s is %s",
                     td_quote(listing->names[i]).text, td_foreign_text(kind));
  }
  return TD_OK;
}

// Beside a configuration, a file with another name may be any part of the model, or none.
static td_code find_other(td_arena *arena, const char *folder, const struct listing *listing,
                          const char **out_name, td_error *error) {
  size_t count = find_by_suffix(listing, TD_INDEX_SUFFIX, out_name);
  if (count == 0) count = find_by_suffix(listing, SAFETENSORS, out_name);
  if (count > 0 && is_shard(*out_name))
    return td_fail(
        error, TD_INVALID_ARGUMENT,
        "%s is one shard of several, and the folder lacks their index, a *" TD_INDEX_SUFFIX,
        td_quote(*out_name).text);
  if (count > 0 && has(listing, CONFIG))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "it has a " CONFIG ", but no weights that transformers or diffusers would load, "
                   "such as model" SAFETENSORS "; to send %s, name that file",
                   td_quote(*out_name).text);
  if (count == 1) return TD_OK;
  if (count == 0 && has(listing, "snapshots"))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "this is a repository in Hugging Face's cache; name a folder in its snapshots/");
  if (count == 0) TD_TRY(refuse_foreign_model(arena, folder, listing, error));
  return td_fail(error, TD_INVALID_ARGUMENT,
                 "a model's folder must have one *" TD_INDEX_SUFFIX " or else one *" SAFETENSORS
                 ", but this has %zu; name the files to send",
                 count);
}

static td_code choose(td_arena *arena, const char *folder, const struct listing *listing,
                      td_weights_names *out_names, td_error *error) {
  if (has(listing, "model_index.json") || has(listing, "modular_model_index.json"))
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "this is a diffusers pipeline, whose models have a subfolder each; send each of "
                   "those as a bundle of its own");
  const char *name = NULL;
  td_code code = has(listing, CONFIG) ? find_configured(arena, folder, &name, error) : TD_OK;
  if (code) return td_wrap(error, code, CONFIG);
  *out_names = name && td_ends_with(name, TD_INDEX_SUFFIX)
                   ? (td_weights_names){name, merged_names[TRANSFORMERS], name}
                   : (td_weights_names){name, name, NULL};
  if (!name) TD_TRY(find_standard(listing, out_names, error));
  return out_names->found ? TD_OK : find_other(arena, folder, listing, &out_names->found, error);
}

td_code td_find_weights(td_arena *arena, const char *folder, td_weights_names *out_names,
                        td_error *error) {
  td_bytes names = {0};
  struct listing listing;
  td_code code = list_folder(arena, folder, &names, &listing, error);
  if (code == TD_OK) code = choose(arena, folder, &listing, out_names, error);
  td_bytes_fini(&names);
  return code;
}
