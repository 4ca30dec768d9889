#!/usr/bin/env bash
# surrogate.sh SURROGATE CONFIG
# It must predict the exact motion beyond its data, reach MLflow, record no password, and be repeated by the hparams.yaml that it leaves.
set -euo pipefail
surrogate=$1 config=$2
server=${FULMEN_MLFLOW_URI:?./dev test starts the server}
fetch=(python -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1], timeout=60).read().decode())')

"$surrogate" --config "$config" --data "${config%.yaml}.csv" --mlflow "${server/:\/\//://user:hunter2@}" | tee first
awk -F '[()= ]+' '{ w = sqrt(99); n += ($3 - exp(-$2) * (cos(w * $2) + sin(w * $2) / w)) ^ 2 < 1e-4 } END { exit n != 3 }' first
"${fetch[@]}" "$server/api/2.0/mlflow/experiments/get-by-name?experiment_name=surrogate" | grep experiment_id
grep --recursive --fixed-strings 'user:***@' runs
if grep --recursive hunter2 .; then exit 1; fi

saved=(--config runs/surrogate/version_0/hparams.yaml)
"$surrogate" "${saved[@]}" --mlflow '' | diff first -
"$surrogate" "${saved[@]}" --lr 0.5 --mlflow "$server" --print-config > printed
grep --line-regexp 'lr: 0.5' printed
grep --line-regexp '  stiffness: 100.0' printed
"$surrogate" --help > help
grep -- '--trainer.max_steps 1100 ' help
