"""The `leak` gate, which searches a task's built image for its solution and hidden tests.

`answers` says what to look for, `search` and `unpacking` find it, `verdicts` and `bytecode` decide which matches are
leaks, `evidence` describes them, and `gate` runs those steps.
"""
