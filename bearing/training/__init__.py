"""One run, from a config to a run directory: Trainer, callbacks, metrics, evaluation and W&B logging."""
