extends: cwru_seven_mil_drive_end_10
data:
  select: {sensor: fan_end}
