"""Changes to a task's folder. Each is tried on a copy first."""
