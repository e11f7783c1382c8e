"""Synthetic vibration of rotating machines."""
