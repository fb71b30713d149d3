"""Functions that are copied into saved modules and their tests, as they are here."""
