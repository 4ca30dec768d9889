name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      CCACHE_MAXSIZE: 2G
    steps:
      - uses: actions/checkout@v4
      # Only the program: `dev` makes the environments.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: actions/cache@v4
        with:
          path: ~/.cache/fulmen/ccache
          key: ccache-${{ github.sha }}
          restore-keys: ccache-
      - run: .ci/run
