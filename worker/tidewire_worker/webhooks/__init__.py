"""Telling callers about their generations."""
