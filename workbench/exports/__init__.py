"""Ops inside PyTorch, JAX and ONNX Runtime."""
