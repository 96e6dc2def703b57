"""A site that a stranger can check: records from the store, pages from those records, and hashes of both."""
