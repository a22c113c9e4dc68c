"""Routes parse, call and reply."""
