image:
  name: envelope
# Its bands follow each recording's own sample rate, and it needs many revolutions.
window:
  resample: false
  seconds: 1.0
