image:
  name: amplitudes
