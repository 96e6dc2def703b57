"""Gates: checks of a task, made by grading submissions on it. A gate is one function, and one line in `registry.py`."""
