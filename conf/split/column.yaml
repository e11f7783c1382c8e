split:
  name: column
