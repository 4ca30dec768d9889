# [config]
model:
  file: unet.pt2
loss: mse
optimizer:
  name: adam
  lr: 0.01
schedule:
  name: cosine
  warmup_steps: 20
trainer:
  max_steps: 1500
checkpoints:
  every_n_train_steps: 100
# [/config]
