"""Speed, as ratios to peers measured in the same run. Run it with `make bench`."""
