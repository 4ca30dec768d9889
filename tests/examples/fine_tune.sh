#!/usr/bin/env bash
# fine_tune.sh GPT FINE_TUNE
# Trains the GPT, and fine-tunes it on two ranks. Killed during a save and resumed on one, it must end as an unbroken run.
set -euo pipefail
gpt=$1 fine_tune=$2
text=$(echo "$CONDA_PREFIX"/lib/python3.??/LICENSE.txt)

"$gpt" --steps 20 --text "$text" --out .
"$fine_tune" --publish gpt/*.ckpt --weights pretrained
tune=("$fine_tune" --text "$text" --steps 60)
"${tune[@]}" --out whole | tee unbroken

"${tune[@]}" --out killed &
launcher=$!
shopt -s nullglob
until saved=(killed/*.ckpt) && begun=(killed/*.shards) && ((${#saved[@]} > 0 && ${#begun[@]} > ${#saved[@]})); do
  kill -0 "$launcher"
done
read -r rank _ < "/proc/$launcher/task/$launcher/children" || true
kill -KILL "$rank"
wait "$launcher" && exit 1

"${tune[@]}" --out killed --processes 1 | tee resumed
grep --quiet '^from step [1-9]' resumed
awk '$1 == "val_loss" { seen[n++] = $2 } END { exit !(n == 2 && seen[0] < 3.5 && (seen[0] - seen[1]) ^ 2 < 1e-4) }' unbroken resumed
