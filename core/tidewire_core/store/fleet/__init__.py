"""What workers and servers say about themselves, and what acts on all their work."""
