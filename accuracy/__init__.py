"""How often `wb.check` is right, on code that was written elsewhere. Run `make accuracy`."""
