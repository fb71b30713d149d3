"""Ops written in PyTorch or JAX, which keep their own arrays and have no schema."""
