"""Describing a call of an op, and making that call again on real arrays of the op's library."""
