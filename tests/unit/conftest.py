import pytest

from hipship.util.cache import Cache
from support.command import Hipship

RECIPE = """\
[package]
name = "demo"
source = "source"

[matrix]
rocm = ["5.7", "7.2"]
archs = ["gfx90a", "gfx1201"]

[features.hipblaslt]
option = "DEMO_HIPBLASLT"
needs = "hipblaslt"
proof = { links = "libhipblaslt.so" }
"""


@pytest.fixture
def recipe_file(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/pyproject.toml").write_text('build-system.requires = ["flit-core"]\n')
    (tmp_path / "hipship.toml").write_text(RECIPE)
    return tmp_path / "hipship.toml"


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path / "the cache")


@pytest.fixture
def hipship(cache, recipe_file):
    return Hipship(cache.root, recipe_file.parent)
