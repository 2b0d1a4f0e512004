// Uses the rest of TensorFlow's ABI, and returns what it was told, for comparison with TensorFlow.
#include <string.h>
#include <tensord/tf_abi.h>

#define GET(Kind, ...) TF_OpKernelConstruction_GetAttr##Kind(construction, __VA_ARGS__, status)

enum { CAPACITY = 3, MAX_FACTS = 128 };

// The tests make one kernel at a time.
static struct facts {
  double items[MAX_FACTS];
  int64_t count;
} facts;

static void note(double fact) {
  facts.items[facts.count++] = fact;
}

static void note_sizes(TF_OpKernelConstruction *construction, TF_Status *status) {
  static const char *const names[] = {"i", "s", "shape", "ints", "strings"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
    int32_t length;
    int32_t total;
    GET(Size, names[i], &length, &total);
    note(length);
    note(total);
  }
  note(TF_OpKernelConstruction_HasAttr(construction, "i", status));
  note(TF_OpKernelConstruction_HasAttr(construction, "absent", status));
}

static void note_values(TF_OpKernelConstruction *construction, TF_Status *status) {
  int64_t wide = 0;
  int32_t narrow = 0;
  TF_DataType dtype = TF_FLOAT;
  TF_Bool truth = 0;
  char text[CAPACITY] = "";
  int64_t dims[2] = {0};
  GET(Int32, "i", &narrow);
  note(TF_GetCode(status) ? -1 : narrow);
  GET(Int64, "absent", &wide);
  note(TF_GetCode(status));
  GET(Int64, "s", &wide);
  note(TF_GetCode(status));
  GET(Int64, "i", &wide);
  GET(Type, "T", &dtype);
  GET(Bool, "b", &truth);
  GET(String, "s", text, CAPACITY - 1);
  GET(TensorShape, "shape", dims, 2);
  double all[] = {(double)wide, dtype,   truth,           text[0],
                  text[1],      text[2], (double)dims[0], (double)dims[1]};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    note(all[i]);
}

static void note_lists(TF_OpKernelConstruction *construction, TF_Status *status) {
  int32_t narrow[CAPACITY] = {0};
  int64_t wide[CAPACITY] = {0};
  float reals[CAPACITY] = {0};
  TF_Bool truths[CAPACITY] = {0};
  TF_DataType dtypes[CAPACITY] = {TF_HALF, TF_HALF, TF_HALF};
  char *strings[CAPACITY] = {0};
  size_t sizes[CAPACITY] = {0};
  char storage[16];
  GET(Int32List, "ints", narrow, CAPACITY);
  GET(Int64List, "ints", wide, CAPACITY - 1);
  GET(FloatList, "reals", reals, CAPACITY);
  GET(BoolList, "truths", truths, CAPACITY);
  GET(TypeList, "types", dtypes, CAPACITY);
  GET(StringList, "strings", strings, sizes, CAPACITY, storage, sizeof storage);
  for (size_t i = 0; i < CAPACITY; i++) {
    double all[] = {narrow[i], (double)wide[i], reals[i],
                    truths[i], dtypes[i],       sizes[i] ? strings[i][sizes[i] - 1] : 0};
    for (size_t j = 0; j < sizeof all / sizeof *all; j++)
      note(all[j]);
  }
  GET(StringList, "strings", strings, sizes, CAPACITY, storage, 1);
  note(TF_GetCode(status));
}

static void *create(TF_OpKernelConstruction *construction) {
  TF_Status *status = TF_NewStatus();
  facts.count = 0;
  note_sizes(construction, status);
  note_values(construction, status);
  note_lists(construction, status);
  TF_Bool refuses = 0;
  GET(Bool, "refuses", &refuses);
  TF_SetStatus(status, TF_FAILED_PRECONDITION, "it was told to refuse");
  if (refuses) TF_OpKernelConstruction_Failure(construction, status);
  TF_DeleteStatus(status);
  return &facts;
}

static void negate(TF_OpKernelContext *context, TF_Status *status) {
  TF_Tensor *x = NULL;
  TF_GetInput(context, 0, &x, status);
  int64_t count = TF_TensorElementCount(x);
  const int32_t *from = TF_TensorData(x);
  TF_DeleteTensor(x);
  TF_Tensor *y =
      TF_ForwardInputOrAllocateOutput(context, (int[]){0}, 1, 0, &count, 1, &(int){0}, status);
  for (int64_t i = 0; i < count; i++)
    ((int32_t *)TF_TensorData(y))[i] = -from[i];
  TF_DeleteTensor(y);
  TF_SetStatus(status, TF_OUT_OF_RANGE, "there is nothing to\nnegate");
  if (count == 0) TF_OpKernelContext_Failure(context, status);
}

static void compute(void *kernel, TF_OpKernelContext *context) {
  TF_Status *status = TF_NewStatus();
  struct facts all = *(struct facts *)kernel;
  TF_GetInput(context, 5, &(TF_Tensor *){NULL}, status);
  double more[] = {TF_GetCode(status),
                   TF_NumInputs(context),
                   TF_NumOutputs(context),
                   TF_InputDatatype(context, 1),
                   TF_ExpectedOutputDataType(context, 1),
                   (double)TF_DataTypeSize(TF_HALF)};
  memcpy(all.items + all.count, more, sizeof more);
  all.count += (int64_t)(sizeof more / sizeof *more);
  TF_AllocatorAttributes attributes = {TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 1};
  TF_Tensor *told = TF_AllocateTemp(context, TF_DOUBLE, &all.count, 1, &attributes, status);
  memcpy(TF_TensorData(told), all.items, TF_TensorByteSize(told));
  TF_SetOutput(context, 1, told, status);
  TF_DeleteTensor(told);
  negate(context, status);
  TF_DeleteStatus(status);
}

__attribute__((constructor)) static void define_op(void) {
  static const char *const attrs[] = {"T: {int32, float}",
                                      "N: int >= 1",
                                      "i: int = 7",
                                      "b: bool = true",
                                      "s: {'a;b', 'xyz'} = 'a;b'",
                                      "shape: shape = { dim { size: 2 } dim { size: 5 } }",
                                      "ints: list(int) = [4, -5, 6, 7]",
                                      "reals: list(float) = [0.5]",
                                      "truths: list(bool) = [false, true]",
                                      "types: list(numbertype) >= 1 = [DT_INT8, DT_DOUBLE]",
                                      "strings: list(string) = ['ab', '', 'cde']",
                                      "refuses: bool = false"};
  TF_Status *status = TF_NewStatus();
  TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder("Probe");
  TF_OpDefinitionBuilderAddInput(op, "x: T");
  TF_OpDefinitionBuilderAddInput(op, "more: N * int64");
  TF_OpDefinitionBuilderAddOutput(op, "negated: T");
  TF_OpDefinitionBuilderAddOutput(op, "told: double");
  for (size_t i = 0; i < sizeof attrs / sizeof *attrs; i++)
    TF_OpDefinitionBuilderAddAttr(op, attrs[i]);
  TF_OpDefinitionBuilderSetIsCommutative(op, false);
  TF_RegisterOpDefinition(op, status);
  TF_DeleteStatus(status);
}

void TF_InitKernel(void) {
  TF_Status *status = TF_NewStatus();
  TF_KernelBuilder *kernel = TF_NewKernelBuilder("Probe", "CPU", create, compute, NULL);
  TF_KernelBuilder_TypeConstraint(kernel, "T", TF_INT32, status);
  TF_RegisterKernelBuilder("Probe", kernel, status);
  TF_DeleteStatus(status);
}
