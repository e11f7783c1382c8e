model:
  name: timm
  weights: imagenet
  head_factor: 5
  patience: 8
