"""Joining events into windows, and writing them to the store."""
