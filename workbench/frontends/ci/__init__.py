"""Checking files, folders and notebooks from the command line and from pytest."""
