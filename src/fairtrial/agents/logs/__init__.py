"""The agent CLIs' own logs, read as far as they can be."""
