"""The agents, behind one protocol."""
