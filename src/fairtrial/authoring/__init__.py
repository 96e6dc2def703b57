"""From a codebase to a task."""
