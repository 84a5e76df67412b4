"""The editor of `complete --interactive`: a buffer, and suggestions that stream into it."""
