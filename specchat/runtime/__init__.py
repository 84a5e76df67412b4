"""Shares a loaded pair among replies: the scheduler, its slots and the prompt cache."""
