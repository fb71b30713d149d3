"""Keeping the calls that a program makes of its ops, as their examples."""
