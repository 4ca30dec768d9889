# What <fulmen/files.hpp>, <fulmen/config.hpp> and <fulmen/mlflow.hpp> need. `./dev try` and `./dev test` install it.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libarrow=*=*cpu
  - libboost-headers>=1.85
  - libcurl
  - libzip
  - magic_enum>=0.9.7
  - yaml-cpp
