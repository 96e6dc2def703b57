"""A batch of tasks with its rollouts and reports, in DeepSWE's layout."""
