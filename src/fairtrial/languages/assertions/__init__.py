"""Finds the assertions in a test file that the challenge can make wrong. There is one file for each language."""
