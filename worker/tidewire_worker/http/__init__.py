"""The worker's HTTP clients."""
