"""Choosing the cases of a check. A case is an example and a list of edits to it."""
