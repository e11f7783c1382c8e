# The other reading of the paper's ten classes: every 7 mil fault at 0 hp and 12 kHz, and no healthy one.
experiment: cwru_drive_end_10
data:
  name: cwru
  select: {sensor: drive_end, size_mil: 7, load_hp: 0, sample_rate: 12000}
  label: [location, fault, position]
