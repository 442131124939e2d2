"""The memory monitor and guard: readings in, measures out."""
