# Needs no network: simulated data, and random weights.
use: {image: colour_recurrence}
image:
  lags: [1, 2, 3, 5]
  planes: groups
window: {length: 1024}
augment: {offsets: true}
trainer: {max_epochs: 6}
when:
  model=squeezenet:
    model: {weights: null, learning_rate: 0.001, head_factor: 1, enlarge: 2}
  model=alexnet:
    model: {weights: null}
  model=timm:
    model: {weights: null}
