image:
  name: spectrum
