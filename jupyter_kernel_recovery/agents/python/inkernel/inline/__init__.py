"""Snapshots without a fork: a thread of the kernel itself pickles the user's live objects.

So it may change none of them, has to let go of them before a cell begins, and has to prove that
nothing else changed them meanwhile.
"""
