model:
  name: squeezenet
  weights: imagenet
  learning_rate: 0.001
  dropout: 0.25
  head_factor: 5
  label_smoothing: 0.1
  patience: 8
