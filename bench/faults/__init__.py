"""The parts of a chaos run: its work, its faults, and the audit of what viewers saw."""
