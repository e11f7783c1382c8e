"""Inference from samples to a verdict. Only the forward function of a `Predictor` may import torch."""
