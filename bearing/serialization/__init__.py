"""Checkpoints and ONNX files: formats, migrations and loading."""
