"""What an edit may change: reading its instruction, renaming, and judging a model's rewrite."""
