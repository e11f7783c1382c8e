# Colour recurrence images for bearings that are not in the training data. The manifest gives the rpm and the bearing.
use: {image: fault_recurrence, model: squeezenet}
image: {simulated_machines: 1600}
# Validation on the training bearings says nothing about other bearings, so the last epoch is kept.
split: {train: 0.8, validation: 0}
loader: {epoch_size: 2560, batch_size: 128}
trainer: {max_epochs: 3}
when:
  model=squeezenet:
    model: {image_size: 32, learning_rate: 0.0005, dropout: 0.5, label_smoothing: 0.2, patience: null}
  model=alexnet:
    model: {image_size: 64, patience: null}
