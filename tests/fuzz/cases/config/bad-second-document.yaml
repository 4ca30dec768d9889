lr: 1
---
lr: 2
