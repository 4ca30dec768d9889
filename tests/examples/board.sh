#!/usr/bin/env bash
# board.sh RUN_SH SAC DYNAMICS
# On an emulated board, the exported policy must swing the pendulum up from every start, and the model must learn.
set -euo pipefail
if ! command -v qemu-system-arm || ! command -v arm-none-eabi-gcc; then
  echo "The board is skipped. It needs Debian's qemu-system-arm, gcc-arm-none-eabi and libnewlib-arm-none-eabi." >&2
  exit 77
fi

"$2" --out out
"$3" --out out
"$1" out 2>&1 | tee seen
grep --quiet '^upright 20 of 20' seen
awk '$1 == "error_in_thousandths" { errors[n++] = $2 } $1 == "mean_return" { mean = $2 }
  END { exit !(n == 4 && 5 * (errors[2] + errors[3]) < errors[0] + errors[1] && mean < 0 && mean > -200) }' seen
