"""The agents that can attempt a task.

Each agent CLI (a harness) has a folder here, which declares all that fairtrial knows about it as a `Harness`.
`built_in.py` lists the folders, and `registry.py` adds those that other packages provide.
"""
