"""`wb.save(..., standalone=True)`: a module that needs no workbench, and its tests."""
