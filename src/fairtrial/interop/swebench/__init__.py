"""SWE-bench: its datasets, its grading, and its rows as tasks."""
