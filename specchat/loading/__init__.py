"""From settings to a loaded pair: its files, its draft, and what fits in memory."""
