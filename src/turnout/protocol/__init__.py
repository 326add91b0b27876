"""Frames, commands, entries, names and stored formats. No I/O."""
