# All that the commands for GPUs need apart from LibTorch, which comes from environment-cuda.yml or from pip.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx_linux-64=14
  - benchmark
  - catch2=3
  - ccache>=4.8
  - cli11
  - fmt
  - meson>=1.1
  - ninja
  - nlohmann_json
  - pkg-config
  - python=3.13
  - range-v3
  - zlib
