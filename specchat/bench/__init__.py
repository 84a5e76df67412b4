"""The benchmark, which measures what drafting does for a pair on this machine."""
