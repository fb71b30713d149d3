"""The kinds of kernel. No other package asks which kind it has."""
