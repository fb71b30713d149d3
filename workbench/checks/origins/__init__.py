"""Where a wrong value came from, and what the wrong values have in common."""
