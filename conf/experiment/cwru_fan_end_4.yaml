extends: cwru_drive_end_4
use: {data: cwru_fan_end_4}
