# Petrauskiene and others (2022), literally. Every setting that moves a result is pinned.
use: {data: cwru_drive_end_4, image: colour_recurrence, model: squeezenet, split: random}
# 121825 samples hold the paper's 442 windows.
window: {resample: false, sample_rate: null, length: 550, overlap: 0.5, test_hop: null, test_count: null, first_samples: 121825}
split: {train: 0.7, validation: 0.1}
image:
  absolute: true
  fit_on: normal
  threshold: fitted
  black_share: 0.5
  dimension: 5
  lags: null
  lag_method: search
  max_lag: 30
  planes: mean
  groups: null
  power: null
  shape: null
  colour_map: gray
augment: {offsets: false, speed: 0, noise_share: 0}
loader: {batch_size: 32, epoch_size: null}
trainer: {max_epochs: 5, max_steps: -1, precision: auto, gradient_clip_val: 1.0, accumulate_grad_batches: 1}
when:
  model=squeezenet:
    model: &network
      weights: imagenet
      learning_rate: 0.0003
      head_factor: 10
      dropout: 0.2
      weight_decay: 0.01
      label_smoothing: 0
      optimiser: adamw
      schedule: one_cycle
      patience: null
      settling: 0
      freeze: false
      image_size: 227
      interpolation: nearest
  model=alexnet:
    model: {<<: *network, head: dense, learning_rate: 0.0001}
  split=time:
    split: {train: 0.6, validation: 0.2}
