"""Generations of priority `batch`, through the Message Batches API."""
