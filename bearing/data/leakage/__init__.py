"""Detection of duplicate signal content, which would leak from training data into test data."""
