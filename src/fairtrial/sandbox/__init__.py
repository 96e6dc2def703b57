"""Isolation: one interface, two runtimes."""
