"""Random faults against a real server, with the promises checked from outside."""
