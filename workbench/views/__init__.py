"""The widgets. They draw what the workbench holds, and act on it."""
