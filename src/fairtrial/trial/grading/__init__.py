"""Pure functions that decide what crosses to the verifier and what its output means."""
