model:
  name: order_regression
  learning_rate: 0.05
  dropout: 0.1
