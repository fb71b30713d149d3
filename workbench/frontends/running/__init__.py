"""`workbench run`."""
