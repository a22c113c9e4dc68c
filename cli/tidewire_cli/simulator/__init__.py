"""A stand-in for the Messages API, with a set pace and scripted faults."""
