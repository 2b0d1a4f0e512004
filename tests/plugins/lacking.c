// Needs a function of TensorFlow's that tensord lacks.
#include <tensord/tf_abi.h>

void TF_AssignVariable(void);

void TF_InitKernel(void) {
  TF_AssignVariable();
}
