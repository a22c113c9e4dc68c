"""Real processes for tests and benchmarks: Redis, the simulator and the three services."""
