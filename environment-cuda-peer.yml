# PyTorch for NVIDIA GPUs, the peer in `./dev bench --cuda`. Nothing else needs it, so it has its own environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pytorch=*=cuda*
