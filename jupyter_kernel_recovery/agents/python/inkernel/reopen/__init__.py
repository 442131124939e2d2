"""What stored pickles call to open files and databases again, never creating or truncating one.

The names and signatures of these functions, and the keys that they read, are part of the format.
"""
