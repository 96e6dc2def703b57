"""The database and the content-addressed artifacts."""
