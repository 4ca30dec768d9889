# Installed together with environment.yml for `./dev test`, `lint`, `format` and `bench`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - benchmark
  - catch2=3
  - clang-tools=22
  - clangxx=22
  - cmake
  - matplotlib-base
  - mypy=1.20
  - onnxruntime-cpp=*=*cpu*
  - openmpi
  - pandas
  - pytorch
  - pytorch-lightning=2.6
  - ruff=0.16
  - safetensors
  - shellcheck=0.11
  - torchmetrics
