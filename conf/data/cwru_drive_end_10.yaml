# Healthy, and three faults in three sizes.
extends: cwru
experiment: cwru_drive_end_10
data:
  select: {size_mil: [7, 14, 21, null]}
  label: [fault, size_mil]
