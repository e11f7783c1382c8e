# What `robust` becomes where the test holds out bearings, and the manifest gives the rpm and the bearing.
extends: recurrence_across_bearings
use: {model: compact}
loader: {epoch_size: 1280, batch_size: 32}
when:
  model=compact:
    model: {label_smoothing: 0.1}
