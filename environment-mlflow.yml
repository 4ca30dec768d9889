# The MLflow server that the tests start. Nothing else needs it, so it has its own environment.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - mlflow=3
