"""Other frameworks' ways to write an op, each translated into an ordinary definition."""
