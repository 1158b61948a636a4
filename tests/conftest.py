import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# What tests take from PyPI, through pip, uv or hipship, has the pinned version.
# As a URL, since these variables are lists of words.
CONSTRAINTS = (Path(__file__).parents[1] / "ci/constraints.txt").resolve().as_uri()
for name in ("PIP_CONSTRAINT", "PIP_BUILD_CONSTRAINT", "UV_CONSTRAINT", "UV_BUILD_CONSTRAINT"):
    os.environ[name] = CONSTRAINTS

# No test reaches AMD's servers or Debian's snapshot service. Those that need one serve their own.
os.environ["HIPSHIP_AMD_MIRROR"] = "file:///nonexistent"
os.environ["HIPSHIP_DEBIAN_SNAPSHOT_SERVICE"] = "file:///nonexistent"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put each test in one tier: `slow` if it is marked so, and else by its directory."""
    for item in items:
        if not item.get_closest_marker("slow"):
            item.add_marker("unit" if item.path.parent.name == "unit" else "sdk")
