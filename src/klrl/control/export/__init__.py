"""Writes a policy as C or ONNX, to run without Python."""
