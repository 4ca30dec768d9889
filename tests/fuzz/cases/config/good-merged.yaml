short: &short {max_epochs: 1e2, max_time: 5}
trainer:
  <<: [*short]
  max_epochs: 3
notes: ["${trainer.max_epochs}", "\\${a}"]
