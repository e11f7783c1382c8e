image:
  name: fault_spectrum
window:
  resample: false
  revolutions: 64
