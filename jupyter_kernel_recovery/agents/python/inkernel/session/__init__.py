"""What cells change outside the namespace.

The writer describes each such thing as a `Piece`, with a fingerprint. The new kernel compares that
with its own freshly imported state, and puts back or names only what differs.
"""
