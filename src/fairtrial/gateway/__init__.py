"""An agent's only way out: it checks each model call, adds the real key, and keeps the ledger."""
