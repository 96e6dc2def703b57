"""Builds a static site that anyone can verify: it holds the records, pages made from them, and hashes of both."""
