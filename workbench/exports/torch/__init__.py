"""An op as a PyTorch function: directly when it can be, and else as a dispatcher op."""
