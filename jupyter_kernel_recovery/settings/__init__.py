"""The settings, and warnings about how they are spelt."""
