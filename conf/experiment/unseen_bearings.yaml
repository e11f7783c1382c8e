# Trains a speed search on order images of simulated machines. The pretrained model has its own script: see its card.
use: {data: simulated_machines, image: envelope, model: orders, split: group}
image: {search_speed: true, follow_speed: true}
# Validation has few machines with two faults, which makes its loss too noisy to pick an epoch by.
model: {learning_rate: 0.007, dropout: 0.05, settling: 0.95}
window: {revolutions: 100, overlap: 0}
split: {column: machine, train: 0.85, validation: 0.13}
loader: {batch_size: 32}
trainer: {max_epochs: 8}
