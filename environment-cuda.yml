# LibTorch for NVIDIA GPUs, with the headers that NCCL's process group includes. It goes with environment-tools.yml.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.*=cuda129_mkl*
  - cuda-crt-dev_linux-64
  - cuda-cudart-dev
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
