"""Vibration analysis: demodulation, order tracking, harmonic analysis, levels and bearing geometry."""
