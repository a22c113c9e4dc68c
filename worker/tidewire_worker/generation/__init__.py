"""Running one claimed generation: its attempts, its turns and its recovery."""
