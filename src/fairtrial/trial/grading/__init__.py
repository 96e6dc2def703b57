"""Pure functions that decide which of the agent's changes the verifier gets, and what its output means."""
