"""Where the workbench meets IPython, the command line, pytest and C."""
