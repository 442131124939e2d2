"""Spares a kernel the collections of its exit, which take a third as long as its start."""

import atexit
import gc

atexit.register(gc.freeze)
