"""ONNX files as agents and as networks."""
