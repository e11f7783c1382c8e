"""W&B sweep files, and a local search with early termination."""
