# The usual ten classes at the drive end, at 1, 2 and 3 hp.
extends: cwru_drive_end_10
experiment: robust
data:
  select: {load_hp: [1, 2, 3]}
