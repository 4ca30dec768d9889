# surrogate.csv is this oscillator's exact motion from rest at x = 1, up to time 0.4.
physics:
  damping: 2
  stiffness: 100
adam_steps: 1000
trainer:
  log_every_n_steps: 10
  max_steps: 1100
