"""Sandboxes and the runtimes that start them. `base` has the interface, and `registry` finds a runtime by name."""
