"""Finding, running and watching the files that ops are written in."""
