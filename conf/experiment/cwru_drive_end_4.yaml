use: {data: cwru_drive_end_4, image: colour_recurrence, model: squeezenet}
window: {sample_rate: 12000, length: 4096, test_hop: 256}
image: {lags: [1, 3, 5, 2], planes: channels, black_share: 0.6}
augment: {offsets: true}
loader: {epoch_size: 1280}
trainer: {max_epochs: 6}
when:
  model=squeezenet:
    model: {dropout: 0.0}
