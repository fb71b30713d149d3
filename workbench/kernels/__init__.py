"""Building C++ kernels, and declaring their launches."""
