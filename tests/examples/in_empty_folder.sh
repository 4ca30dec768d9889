#!/usr/bin/env bash
# in_empty_folder.sh COMMAND...: runs it there, with Fashion-MNIST at hand.
set -euo pipefail
FASHION_MNIST_DIR=$(python3 "$(dirname "${BASH_SOURCE[0]}")/../../tools/fashion_mnist.py")
export FASHION_MNIST_DIR
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
"$@"
