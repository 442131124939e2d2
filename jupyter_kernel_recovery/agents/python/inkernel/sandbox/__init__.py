"""Keeps the code that pickles a variable from changing anything outside its own process.

Three layers apply one policy, and each is used wherever the system has it: `audit` for Python's own
calls, `landlock` for files, and `seccomp` for every system call that has an effect.
"""
