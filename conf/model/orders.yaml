model:
  name: orders
  learning_rate: 0.01
  dropout: 0.1
  weight_decay: 0.1
