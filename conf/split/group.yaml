split:
  name: group
