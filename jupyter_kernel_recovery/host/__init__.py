"""What the operating system knows: exits, processes, cgroups, memory and stderr."""
