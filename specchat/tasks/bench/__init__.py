"""Measures what drafting does for a pair on this machine."""
