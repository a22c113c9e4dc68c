"""One hub a process: pub/sub, catch-up and gap repair, for WebSocket and SSE viewers alike."""
