"""Running programs that were written for a GPU, and checking what they launch."""
