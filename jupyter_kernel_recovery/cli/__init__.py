"""`jupyter kernel-recovery`."""
