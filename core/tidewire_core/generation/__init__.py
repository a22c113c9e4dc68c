"""The rules of one generation. Nothing here does I/O."""
