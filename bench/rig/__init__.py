"""What the benchmarks share: the systems under test, their viewers, and the measuring."""
