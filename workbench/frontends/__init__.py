"""Where the workbench meets IPython."""
