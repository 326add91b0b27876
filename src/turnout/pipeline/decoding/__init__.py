"""From entries to columns. It works on many entries at once, since a Python step per message is what costs. No I/O."""
