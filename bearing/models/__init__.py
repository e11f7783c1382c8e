"""Networks and nearest-neighbour classifiers as plain torch modules."""
