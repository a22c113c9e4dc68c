"""The steps of one generation's life, from its create to its erasure."""
