#include <stdio.h>

// [program]
#include <fulmen/c.h>

int main(void) {
  float x[2] = {-1, 1};
  float y[2] = {-1, 3};
  int64_t shape[2] = {2, 1};
  const DLTensor inputs = {.data = x, .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLFloat, 32, 1}, .shape = shape};
  DLTensor targets = inputs;
  targets.data = y;

  fulmen_trainer* trainer = NULL;
  double loss = 0;
  int status = fulmen_create("line.yaml", &trainer);
  for (int i = 0; i < 50 && status == FULMEN_OK; ++i) status = fulmen_step(trainer, &inputs, &targets, &loss);
  if (status == FULMEN_OK) status = fulmen_finish(trainer);
  if (status != FULMEN_OK) fprintf(stderr, "%s\n", fulmen_error());
  fulmen_destroy(trainer);
  printf("%g\n", loss);
  return status;
}
// [/program]
