"""Making PyTorch and Triton behave as on a machine with a GPU, with every tensor in host memory."""
