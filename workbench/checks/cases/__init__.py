"""Deriving many calls from one example."""
