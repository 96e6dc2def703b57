"""Trials launched together: planning, executing, resuming and reading them back."""
