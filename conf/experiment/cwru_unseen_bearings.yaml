# One split of the protocol; data.draw picks which.
use: {data: cwru_unseen_bearings, image: envelope, model: order_regression, split: column}
window: {seconds: 1, overlap: 0}
split: {column: unseen_part, train: 0.64, validation: 0.16}
loader: {batch_size: 64}
trainer: {max_epochs: 10, gradient_clip_val: null}
