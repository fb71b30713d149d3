"""`wb.debug`."""
