"""Alembic's entry point, which runs the migrations in the transaction that `Database._migrate` opened."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
