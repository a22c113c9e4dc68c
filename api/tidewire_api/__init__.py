"""The HTTP API, SSE and the playground page."""
