"""Graphs of op calls: tracing them, running them natively, and their gradients."""
