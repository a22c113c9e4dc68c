"""Queues of work that any process may take up."""
