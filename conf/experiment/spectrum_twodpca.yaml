# The paper's protocol, with our default spectrum image.
extends: paper_twodpca
image: {shape: [64, 128], filled: true, decibels: 60, segment: 256}
