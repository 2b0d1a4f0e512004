// A plug-in in TensorFlow's C ABI. The same file loads in tensord and in TensorFlow.
//
//   cc -shared -fPIC $(pkg-config --cflags tensord) scale.c -o scale.so
//   tensord --plugin scale.so &
//   tensorctl send ../model.safetensors --wait-for-daemon
//   tensorctl call Scale --arg model:w --attr factor=3 --into y
#include <stdlib.h>
#include <tensord/tf_abi.h>

enum { MAX_RANK = 254 };

static void *create(TF_OpKernelConstruction *construction) {
  TF_Status *status = TF_NewStatus();
  float *factor = malloc(sizeof *factor);
  if (factor)
    TF_OpKernelConstruction_GetAttrFloat(construction, "factor", factor, status);
  else
    TF_SetStatus(status, TF_RESOURCE_EXHAUSTED, "out of memory");
  if (TF_GetCode(status) != TF_OK) TF_OpKernelConstruction_Failure(construction, status);
  TF_DeleteStatus(status);
  return factor;
}

static void scale(float factor, const TF_Tensor *x, TF_OpKernelContext *context,
                  TF_Status *status) {
  int64_t dims[MAX_RANK];
  for (int i = 0; i < TF_NumDims(x); i++)
    dims[i] = TF_Dim(x, i);
  TF_Tensor *y =
      TF_AllocateOutput(context, 0, TF_FLOAT, dims, TF_NumDims(x), TF_TensorByteSize(x), status);
  if (!y) return;
  const float *from = TF_TensorData(x);
  float *to = TF_TensorData(y);
  for (int64_t i = 0, count = TF_TensorElementCount(x); i < count; i++)
    to[i] = factor * from[i];
  TF_DeleteTensor(y);
}

static void compute(void *factor, TF_OpKernelContext *context) {
  TF_Status *status = TF_NewStatus();
  TF_Tensor *x = NULL;
  TF_GetInput(context, 0, &x, status);
  if (TF_GetCode(status) == TF_OK) scale(*(float *)factor, x, context, status);
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
  TF_DeleteTensor(x);
  TF_DeleteStatus(status);
}

// tf.load_op_library runs constructors, but not TF_InitKernel.
__attribute__((constructor)) static void register_scale(void) {
  TF_Status *status = TF_NewStatus();
  TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder("Scale");
  TF_OpDefinitionBuilderAddInput(op, "x: float");
  TF_OpDefinitionBuilderAddOutput(op, "y: float");
  TF_OpDefinitionBuilderAddAttr(op, "factor: float = 2");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  TF_RegisterKernelBuilder("Scale", TF_NewKernelBuilder("Scale", "CPU", create, compute, free),
                           status);
  TF_DeleteStatus(status);
}
