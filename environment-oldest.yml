# The oldest compiler and libraries that fulmen supports, and git, for `./dev test adoption`.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.7.*=cpu_generic*
  - gxx_linux-64=12
  - fmt=9
  - git
  - nlohmann_json=3.11
  - range-v3=0.12
