"""Decides how much to draft, from the costs and the acceptance that it has measured."""
