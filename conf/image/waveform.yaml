image:
  name: waveform
