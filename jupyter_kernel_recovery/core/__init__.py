"""Decisions as pure functions of values. Nothing here does I/O."""
