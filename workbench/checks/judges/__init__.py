"""Each check, as a function from the runs of one case to what it finds there."""
