"""What fairtrial knows about each programming language."""
