"""What speaks for us inside a kernel: one agent for each language."""
