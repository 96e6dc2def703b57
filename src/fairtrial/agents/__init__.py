"""The agents that can attempt a task.

Each agent CLI (a harness) has a folder here, which declares all that fairtrial knows about it as a `Harness`.
`registry.py` lists the folders, and adds the harnesses that other packages provide.
"""
