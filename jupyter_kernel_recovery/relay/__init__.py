"""Between a kernel's clients and its transport: every request gets exactly one reply."""
