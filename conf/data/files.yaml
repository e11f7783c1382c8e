experiment: robust
use: {split: auto}
data:
  name: files
