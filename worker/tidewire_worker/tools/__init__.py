"""Tools that the worker runs between turns."""
