"""The speculative round. Nothing here knows a backend or a terminal."""
