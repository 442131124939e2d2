"""A kernel's processes, from the launch to the proof that they are gone: one file for each kind."""
