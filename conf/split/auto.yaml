split:
  name: auto
