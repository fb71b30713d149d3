"""What an op takes and gives, read from its Python signature."""
