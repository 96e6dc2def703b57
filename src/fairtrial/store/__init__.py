"""Stores records in a database (SQLite or PostgreSQL), and files by their hash (in a folder or on S3)."""
