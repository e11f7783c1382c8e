extends: cwru_drive_end_10
experiment: cwru_fan_end_10
data:
  select: {sensor: fan_end, location: [fan_end, null]}
