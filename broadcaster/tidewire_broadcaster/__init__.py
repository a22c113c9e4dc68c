"""The WebSocket server that fans frames out to viewers."""
