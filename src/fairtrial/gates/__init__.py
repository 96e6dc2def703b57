"""Checks of a task, made by running things. A gate is one file, and one line in `table.py`."""
