"""Connections to Redis. They know nothing of generations."""
