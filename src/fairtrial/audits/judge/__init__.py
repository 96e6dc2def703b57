"""A model's reading of trials and tasks. Nothing that it says is kept unless its quotes check."""
