extends: cwru_drive_end_4
use: {data: cwru_drive_end_10}
loader: {epoch_size: 2560}
trainer: {max_epochs: 8}
when:
  model=squeezenet:
    model: {dropout: 0.25}
