"""Sources of guesses. None of them can change what the target writes."""
