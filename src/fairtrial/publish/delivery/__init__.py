"""Writes and verifies deliveries: a batch of tasks with their rollouts and reports, in the layout that DeepSWE uses."""
