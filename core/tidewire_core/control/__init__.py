"""Acting on stored generations: reading, cancelling, taking over, sweeping and dispatching."""
