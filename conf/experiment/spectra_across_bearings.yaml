# Spectrum images and 2DPCA for bearings that are not in the training data. The manifest gives the rpm and the bearing.
use: {image: fault_spectrum, model: twodpca}
image: {simulated_machines: 800}
model: {neighbour_fraction: 0.1}
split: {train: 0.8, validation: 0}
