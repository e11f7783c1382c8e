experiment: demo
data:
  name: simulated
