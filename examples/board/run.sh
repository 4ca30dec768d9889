#!/usr/bin/env bash
# run.sh FOLDER: builds the firmware around the files that sac and dynamics have written there, and runs it on an
# emulated Cortex-M4. It needs Debian's qemu-system-arm, gcc-arm-none-eabi and libnewlib-arm-none-eabi.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
out=${1:-runs/sac}

arm-none-eabi-gcc -std=c99 -Os -Wall -Wextra -Wpedantic -Wdouble-promotion -Werror \
  -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 \
  -nostartfiles --specs=nano.specs --specs=rdimon.specs -T "$here/memory.ld" \
  -ffunction-sections -fdata-sections -Wl,--gc-sections,--print-memory-usage \
  -I "$out" "$here"/{start,main}.c "$out"/{policy,learner,predictor}.c -lm -o "$out/firmware.elf"
qemu-system-arm -machine mps2-an386 -nodefaults -nic user,restrict=on -display none -semihosting -kernel "$out/firmware.elf"
