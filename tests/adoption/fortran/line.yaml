model:
  widths: [1, 1]
optimizer:
  name: sgd
  lr: 0.25
