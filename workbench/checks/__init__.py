"""Measuring ops."""
