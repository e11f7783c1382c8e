"""Sets of runs: trial plans and storage, cross-validation, statistics and the papers' protocols."""
