"""Carries a snapshot between an R kernel and its folder. R cannot lock a folder, nor hash fast.

It runs with the standard library alone.
"""
