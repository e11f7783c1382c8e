"""The LightningDataModule, with its splits, windows, samplers and image cache."""
