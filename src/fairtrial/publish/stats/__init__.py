"""Statistics, as pure functions over counts and records."""
