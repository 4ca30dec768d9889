layers: [&a [1, 2], *a]
lr: 1e-3
seed: 7
trainer:
  max_time: 2.5
  on_non_finite: skip
