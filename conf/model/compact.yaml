model:
  name: compact
  learning_rate: 0.01
  dropout: 0.5
  label_smoothing: 0.3
