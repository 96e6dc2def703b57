"""Runs, which are trials launched together: planning them, executing them here or on Ray, and reading them back."""
