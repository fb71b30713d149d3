"""The kinds of kernel. Only saving, which writes each kind's source, asks which kind one is."""
