#include "tests/bench/peers/work.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

enum { WIDTH = 768, CONTEXT = 1024, VOCABULARY = 50257, LAYERS = 12 };

struct weights {
  const char *name;
  size_t count;
};

static const struct weights outer[] = {{"wte.weight", VOCABULARY *WIDTH},
                                       {"wpe.weight", CONTEXT *WIDTH},
                                       {"ln_f.weight", WIDTH},
                                       {"ln_f.bias", WIDTH}};

static const struct weights layer[] = {
    {"ln_1.weight", WIDTH},
    {"ln_1.bias", WIDTH},
    {"attn.bias", CONTEXT *CONTEXT},
    {"attn.c_attn.weight", 3 * WIDTH *WIDTH},
    {"attn.c_attn.bias", 3 * WIDTH},
    {"attn.c_proj.weight", WIDTH *WIDTH},
    {"attn.c_proj.bias", WIDTH},
    {"ln_2.weight", WIDTH},
    {"ln_2.bias", WIDTH},
    {"mlp.c_fc.weight", 4 * WIDTH *WIDTH},
    {"mlp.c_fc.bias", 4 * WIDTH},
    {"mlp.c_proj.weight", 4 * WIDTH *WIDTH},
    {"mlp.c_proj.bias", WIDTH},
};

// Gives the tensors their data.
static struct bundle fill(struct tensor *tensors, size_t count) {
  struct bundle bundle = {.tensors = tensors, .count = count};
  for (size_t i = 0; i < count; i++)
    bundle.size += tensors[i].size;
  uint64_t *words = map_memory(bundle.size);
  for (uint64_t i = 0, state = bundle.size; i < bundle.size / sizeof *words; i++)
    words[i] = state = state * 6364136223846793005 + 1;
  for (size_t i = 0, offset = 0; i < count; offset += tensors[i++].size)
    tensors[i].data = (uint8_t *)words + offset;
  return bundle;
}

struct bundle bundle_of_size(size_t size) {
  struct tensor *tensor = map_memory(sizeof *tensor);
  tensor->size = td_round_up(size, 64);
  return fill(tensor, 1);
}

struct bundle bundle_of_model(size_t shrink) {
  struct tensor *tensors = map_memory(MAX_TENSORS * sizeof *tensors);
  size_t inner_count = LAYERS * TD_COUNT_OF(layer);
  for (size_t i = 0; i < inner_count + TD_COUNT_OF(outer); i++) {
    struct weights weights =
        i < inner_count ? layer[i % TD_COUNT_OF(layer)] : outer[i - inner_count];
    char *name = tensors[i].name;
    if (i < inner_count)
      snprintf(name, sizeof tensors->name, "h.%zu.%s", i / TD_COUNT_OF(layer), weights.name);
    else
      snprintf(name, sizeof tensors->name, "%s", weights.name);
    tensors[i].size = td_round_up(td_max(weights.count * sizeof(float) / shrink, 1), 64);
  }
  return fill(tensors, inner_count + TD_COUNT_OF(outer));
}

struct bundle bundle_copy(const struct bundle *bundle, unsigned number) {
  struct bundle copy = *bundle;
  copy.number = number;
  snprintf(copy.name, sizeof copy.name, "bundle-%u", number);
  return copy;
}
