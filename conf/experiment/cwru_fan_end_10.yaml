extends: cwru_drive_end_10
use: {data: cwru_fan_end_10}
when:
  model=squeezenet:
    model: {dropout: 0.0}
