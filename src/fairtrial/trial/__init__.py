"""One trial: from a prepared task and an agent to records and files, with no database."""
