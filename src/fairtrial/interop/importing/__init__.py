"""Recognising results that other tools wrote, and storing them as runs."""
