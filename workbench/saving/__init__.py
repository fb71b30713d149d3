"""Writing live ops out as Python source."""
