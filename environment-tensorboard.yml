# TensorBoard, whose reader checks the loggers. Conda cannot install it beside LibTorch, so it has its own environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - pillow
  - setuptools<80
  - tensorboard
