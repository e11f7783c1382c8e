# Files 97, 278, 282 and 294.
extends: cwru
experiment: cwru_fan_end_4
data:
  select: {sensor: fan_end, location: [fan_end, null]}
