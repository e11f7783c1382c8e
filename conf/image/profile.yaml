image:
  name: profile
