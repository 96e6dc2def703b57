"""Searching a built environment for the answer."""
