"""A tour on example tasks of our own."""
