// expect-error: fulmen: Nccl needs a LibTorch with CUDA
#include <fulmen/distributed.hpp>

#ifdef CORRECTED
using Ranks = fulmen::Gloo;
#else
using Ranks = fulmen::Nccl;
#endif

int rank() {
  const fulmen::Trainer<fulmen::Cuda, fulmen::Ddp<Ranks>> trainer;
  return trainer.accelerator().global_rank();
}
