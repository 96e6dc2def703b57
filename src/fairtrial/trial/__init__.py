"""One trial, from a prepared task and an agent to an outcome, with no database. Start reading at `run.py`."""
