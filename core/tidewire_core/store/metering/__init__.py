"""Customers' and groups' limits, and the usage meter."""
