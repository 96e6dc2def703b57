"""Settings for the property tests, which try the same few examples on every run.

To hunt for bugs with many random examples: `PROPERTY_EXAMPLES=5000 pytest tests/properties`.
"""

import atexit
import os
import tempfile

import pytest
from hypothesis import HealthCheck, configuration, settings
from hypothesis.internal.conjecture import providers

EXAMPLES = os.environ.get("PROPERTY_EXAMPLES")

# Hypothesis would otherwise keep its caches in the working directory.
_home = tempfile.TemporaryDirectory(prefix="hypothesis-")
atexit.register(_home.cleanup)
configuration.set_hypothesis_home_dir(_home.name)

settings.register_profile(
    "properties",
    max_examples=int(EXAMPLES or 30),
    derandomize=not EXAMPLES,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("properties")


@pytest.fixture(autouse=True)
def no_constants_from_source(monkeypatch):
    """Stop Hypothesis drawing on the literals in every imported module, which takes seconds to collect.

    They would also make the examples depend on which other tests have run, and on edits to unrelated code.
    """
    monkeypatch.setattr(providers, "_get_local_constants", lambda: providers._local_constants)
