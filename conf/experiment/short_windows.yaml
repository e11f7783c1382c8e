# The best recipe for windows as short as the paper's, and the quickest to train.
use: {data: cwru_drive_end_10, image: profile, model: compact}
window: {sample_rate: 12000, length: 550, test_hop: 256}
augment: {offsets: true}
loader: {batch_size: 64, epoch_size: 2560}
trainer: {max_epochs: 6}
