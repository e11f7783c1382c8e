split:
  name: time
