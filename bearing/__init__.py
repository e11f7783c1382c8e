"""Diagnose rolling-bearing faults from vibration. `__init__.pyi` lists the public names."""

import os

import lazy_loader

# ONNX Runtime reads this once, when any library first imports it. Without it, it uploads a device identifier.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each name is imported on first use, so that `import bearing` loads neither Numba nor torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
