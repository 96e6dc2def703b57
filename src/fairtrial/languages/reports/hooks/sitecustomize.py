"""Starts the recorder in every Python process of a verifier, and then gives way to the real `sitecustomize`, if any.

This runs in the sandbox, on any Python from 2.7 on.
"""

import os
import sys

folder = os.path.dirname(os.path.realpath(__file__))
if sys.version_info >= (3, 4):
    # The recorder is no module and has no file name, so that coverage reports and mocking tools pass over it.
    with open(os.path.join(folder, "python_recorder.py"), "rb") as source:
        exec(compile(source.read(), "<recorder>", "exec"), {"__name__": "recorder"})

if __name__ == "sitecustomize":
    for entry in sys.path:
        if os.path.realpath(entry) == folder:
            sys.path_importer_cache[entry] = None
    this_module = sys.modules.pop(__name__)
    if sys.version_info >= (3, 4):
        __import__("sitecustomize")  # Python ignores the ImportError if there is none.
