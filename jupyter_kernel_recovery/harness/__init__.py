"""Real faults, real servers and a plain client, for drills, benchmarks and tests. Not public."""
