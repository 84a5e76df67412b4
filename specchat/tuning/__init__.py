"""Fits a small draft to one target: the target writes, the draft learns, and a trial decides."""
