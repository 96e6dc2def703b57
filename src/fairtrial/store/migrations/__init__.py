"""The Alembic migrations that bring a store's database up to the current schema."""
