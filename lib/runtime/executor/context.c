#include <inttypes.h>

#include "base/memory/allocator.h"
#include "base/numbers.h"
#include "runtime/executor/run.h"
#include "runtime/graph/attr.h"
#include "tensor/tensor.h"
#include "tensor/view.h"

struct td_scratch {
  struct td_scratch *next;
  uint64_t size; // Includes this header, which takes TD_ALIGNMENT bytes.
};

static size_t size_for(const td_step *step) {
  return sizeof(td_kernel_context) + step->outputs.count * (sizeof(td_tensor *) + sizeof(bool));
}

static bool *dead_flags(td_kernel_context *context) {
  return (bool *)(context->outputs + context->step->outputs.count);
}

td_kernel_context *td_kernel_context_create(td_run *run, size_t index, td_error *error) {
  const td_step *step = &run->flow.plan->steps[index];
  td_kernel_context *context = td_allocate(run->allocator, size_for(step), error);
  if (!context) return NULL;
  context->run = run;
  context->index = index;
  context->step = step;
  context->inputs = run->flow.slots + step->first_slot;
  context->scratch = NULL;
  context->widened = TD_NO_DTYPE;
  context->error.message[0] = '\0';
  memset(context->outputs, 0, size_for(step) - sizeof *context);
  return context;
}

td_code td_kernel_context_check(td_kernel_context *context) {
  for (size_t i = 0; i < context->step->outputs.count; i++) {
    if (!context->outputs[i] && !dead_flags(context)[i])
      return td_kernel_fail(context, TD_INTERNAL, "the kernel has not given output %zu", i);
  }
  return TD_OK;
}

void td_kernel_context_destroy(td_kernel_context *context) {
  td_allocator *allocator = context->run->allocator;
  for (size_t i = 0; i < context->step->outputs.count; i++)
    td_tensor_release(context->outputs[i]);
  for (struct td_scratch *scratch = context->scratch, *next; scratch; scratch = next) {
    next = scratch->next;
    td_data_deallocate(allocator, scratch, scratch->size);
  }
  td_deallocate(allocator, context, size_for(context->step));
}

// Inputs, attributes and scratch memory

size_t td_kernel_input_count(const td_kernel_context *context) {
  return context->step->inputs.count;
}

size_t td_kernel_output_count(const td_kernel_context *context) {
  return context->step->outputs.count;
}

td_tensor *td_kernel_input_tensor(const td_kernel_context *context, size_t index) {
  return index < context->step->inputs.count ? context->inputs[index] : NULL;
}

td_tensor *const *td_kernel_inputs(const td_kernel_context *context) {
  return context->inputs;
}

td_tensor **td_kernel_input_slot(td_kernel_context *context, size_t index) {
  return &context->inputs[index];
}

td_tensor *const *td_kernel_outputs(const td_kernel_context *context) {
  return context->outputs;
}

td_view td_kernel_input(const td_kernel_context *context, size_t index) {
  const td_tensor *tensor = td_kernel_input_tensor(context, index);
  return tensor ? td_tensor_view(tensor) : (td_view){0};
}

td_dtype td_kernel_output_dtype(const td_kernel_context *context, size_t index) {
  if (index >= context->step->outputs.count) return TD_NO_DTYPE;
  td_dtype declared = context->step->outputs.types[index];
  return declared == context->widened ? TD_FLOAT32 : declared;
}

void td_kernel_widen_outputs(td_kernel_context *context, td_dtype dtype) {
  context->widened = dtype;
}

td_attrs td_kernel_attrs(const td_kernel_context *context) {
  return context->step->attrs;
}

const td_attr *td_kernel_attr(const td_kernel_context *context, const char *name) {
  return td_attrs_find(context->step->attrs, name);
}

const td_environment *td_kernel_environment(const td_kernel_context *context) {
  return context->run->environment;
}

td_error *td_kernel_error(td_kernel_context *context) {
  return &context->error;
}

td_allocator *td_kernel_allocator(const td_kernel_context *context) {
  return context->run->allocator;
}

void *td_kernel_scratch(td_kernel_context *context, uint64_t count, size_t item_size) {
  uint64_t size = td_add(TD_ALIGNMENT, td_multiply(count, item_size));
  struct td_scratch *scratch = td_data_allocate(context->run->allocator, size, &context->error);
  if (!scratch) return NULL;
  *scratch = (struct td_scratch){context->scratch, size};
  context->scratch = scratch;
  return (char *)scratch + TD_ALIGNMENT;
}

// Outputs

static td_code check_output(td_kernel_context *context, size_t index) {
  if (index < context->step->outputs.count) return TD_OK;
  return td_kernel_fail(context, TD_INTERNAL, "the kernel gives output %zu, but the op has %zu",
                        index, context->step->outputs.count);
}

static void put_output(td_kernel_context *context, size_t index, td_tensor *tensor) {
  td_tensor_release(context->outputs[index]);
  context->outputs[index] = tensor;
}

td_code td_kernel_set_output(td_kernel_context *context, size_t index, td_tensor *tensor) {
  TD_TRY(check_output(context, index));
  td_dtype wanted = td_kernel_output_dtype(context, index);
  td_dtype given = tensor ? td_tensor_view(tensor).dtype : TD_NO_DTYPE;
  if (given != wanted)
    return td_kernel_fail(context, TD_INVALID_ARGUMENT, "output %zu must be %s, not %s", index,
                          td_dtype_text(wanted).text, td_dtype_text(given).text);
  put_output(context, index, td_tensor_retain(tensor));
  return TD_OK;
}

bool td_kernel_may_defer(const td_kernel_context *context) {
  const td_step *reader = NULL;
  for (size_t i = 0; i < context->step->edge_count; i++) {
    const td_plan_edge *edge = &context->step->edges[i];
    if (edge->output == TD_CONTROL) continue;
    if (reader) return false;
    reader = &context->run->flow.plan->steps[edge->to];
  }
  return reader && reader->takes_deferred && !context->widened;
}

void td_kernel_set_dead(td_kernel_context *context, size_t index) {
  put_output(context, index, NULL);
  dead_flags(context)[index] = true;
}

bool td_kernel_is_dead(const td_kernel_context *context) {
  return td_flow_is_dead(&context->run->flow, context->index);
}

static td_tensor *find_reusable(const td_kernel_context *context, uint64_t candidates,
                                const td_view *layout) {
  for (size_t i = 0; candidates; i++, candidates >>= 1) {
    td_view input = td_kernel_input(context, i);
    if (candidates & 1 && input.dtype == layout->dtype && input.size == layout->size &&
        td_tensor_is_exclusive(context->inputs[i]))
      return context->inputs[i];
  }
  return NULL;
}

td_code td_kernel_forward_or_allocate_output(td_kernel_context *context, uint64_t candidates,
                                             size_t index, size_t rank, const int64_t *dims,
                                             void **out_data) {
  TD_TRY(check_output(context, index));
  td_error *error = &context->error;
  td_view layout = {.dtype = td_kernel_output_dtype(context, index), .rank = rank, .dims = dims};
  uint64_t count;
  TD_TRY(td_view_measure(&layout, &count, &layout.size, error));
  if (layout.dtype == TD_STRING && count > 0)
    return td_fail(error, TD_UNIMPLEMENTED, "strings have no size to allocate by");

  td_tensor *tensor;
  td_tensor *reusable = find_reusable(context, candidates, &layout);
  if (reusable) {
    TD_TRY(td_tensor_reshape(reusable, rank, dims, &tensor, error));
  } else {
    td_allocator *allocator = context->run->allocator;
    void *data = layout.size ? td_data_allocate(allocator, layout.size, error) : NULL;
    if (layout.size && !data)
      return td_wrap(error, TD_RESOURCE_EXHAUSTED, "output %zu, %s", index,
                     td_view_type_text(&layout).text);
    TD_TRY(td_tensor_adopt(allocator, &layout, data, &tensor, error));
  }
  put_output(context, index, tensor);
  *out_data = (void *)td_tensor_view(tensor).data;
  return TD_OK;
}

td_code td_kernel_allocate_output(td_kernel_context *context, size_t index, size_t rank,
                                  const int64_t *dims, void **out_data) {
  return td_kernel_forward_or_allocate_output(context, 0, index, rank, dims, out_data);
}

td_code td_kernel_reshape_output(td_kernel_context *context, size_t input, size_t index,
                                 size_t rank, const int64_t *dims) {
  td_error *error = &context->error;
  td_view from = td_kernel_input(context, input);
  td_view to = {.dtype = from.dtype, .rank = rank, .dims = dims};
  uint64_t counts[2];
  TD_TRY(td_view_measure(&from, &counts[0], &to.size, error));
  TD_TRY(td_view_measure(&to, &counts[1], &to.size, error));
  if (counts[0] != counts[1])
    return td_fail(
        error, TD_INVALID_ARGUMENT, "the shape %s has %" PRIu64 " elements, but %s has %" PRIu64,
        td_view_shape_text(&from).text, counts[0], td_view_shape_text(&to).text, counts[1]);
  td_tensor *tensor;
  TD_TRY(td_tensor_reshape(context->inputs[input], rank, dims, &tensor, error));
  td_code code = td_kernel_set_output(context, index, tensor);
  td_tensor_release(tensor);
  return code;
}

// Time and threads

td_iteration td_kernel_iteration(const td_kernel_context *context) {
  return context->run->flow.frames[context->step->frame].iteration;
}

td_code td_kernel_check_cancelled(td_kernel_context *context) {
  return td_run_is_stopped(context->run)
             ? td_kernel_fail(context, TD_CANCELLED, "the call was cancelled")
             : TD_OK;
}

static void compute_blocking(void *subject) {
  td_kernel_context *context = subject;
  td_task_queue *waiters = &context->run->function->executor->waiters;
  td_code code = td_kernel_check_cancelled(context);
  td_kernel_finish_soon(context, code ? code : context->blocking(context->step->kernel, context));
  td_task_queue_release(waiters);
}

td_code td_kernel_block(td_kernel_context *context, td_blocking_compute *compute) {
  td_task_queue *waiters = &context->run->function->executor->waiters;
  TD_TRY(td_task_queue_hold(waiters, &context->error));
  context->blocking = compute;
  context->finishing = (td_task){.run = compute_blocking, .subject = context};
  td_task_queue_post(waiters, &context->finishing);
  return TD_PENDING;
}

size_t td_kernel_threads(const td_kernel_context *context) {
  return context->run->function->executor->workers.limit;
}

struct ranges {
  const td_run *run; // The ranges end early if this run stops. May be NULL.
  uint64_t count;
  uint64_t grain;
  td_range_function *visit;
  void *argument;
  atomic_uint_least64_t next;
};

static void take_ranges(void *ranges) {
  struct ranges *self = ranges;
  for (uint64_t begin; !td_run_is_stopped(self->run) &&
                       (begin = td_multiply(self->next++, self->grain)) < self->count;)
    self->visit(self->argument, begin, begin + td_min(self->grain, self->count - begin));
}

static void share_ranges(td_kernel_context *context, struct ranges *ranges) {
  if (ranges->count <= ranges->grain)
    take_ranges(ranges);
  else
    td_task_queue_share(&context->run->function->executor->workers, take_ranges, ranges);
}

td_code td_kernel_parallel_for(td_kernel_context *context, uint64_t count, uint64_t grain,
                               td_range_function *run, void *argument) {
  share_ranges(context, &(struct ranges){context->run, count, td_max(grain, 1), run, argument, 0});
  return td_kernel_check_cancelled(context);
}

void td_kernel_parallel_for_all(td_kernel_context *context, uint64_t count, uint64_t grain,
                                td_range_function *run, void *argument) {
  share_ranges(context, &(struct ranges){NULL, count, td_max(grain, 1), run, argument, 0});
}
