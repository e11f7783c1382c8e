# The paper's 80/20 split of overlapping windows. Validation comes out of the 80.
split:
  name: random
  train: 0.7
  validation: 0.1
