"""`wb.check`: looking for a call on which an op is wrong."""
