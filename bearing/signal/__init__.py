"""Signal processing on NumPy and Numba. Nothing here imports torch."""
