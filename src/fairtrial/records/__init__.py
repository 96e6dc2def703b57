"""The typed vocabulary of everything that is stored."""
