"""The edits that are worth trying on an example.

Each proposal is a generator that tries one case for each step, so that they can take turns.
"""
