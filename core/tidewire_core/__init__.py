"""What the API, the worker and the broadcaster share."""
