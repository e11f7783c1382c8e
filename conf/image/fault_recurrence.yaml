image:
  name: fault_recurrence
window:
  resample: false
  revolutions: 64
