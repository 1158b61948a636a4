"""Pruning beside a real build, and what a real lock keeps.

These caches link only `sdks` to the user's. A prune follows no link, so it can't reach that cache.
"""

import os
import shutil
import time
from pathlib import Path

import pytest

from hipship.util.files import sha256_of
from support.command import Hipship, finish
from support.in_process import InProcess

SCALE = Path(__file__).parent / "projects/scale"


@pytest.fixture
def own_cache(new_cache, users_cache):
    """A cache with copies of what the user's has downloaded and probed."""
    cache = new_cache(["sdks"])
    partial = shutil.ignore_patterns("partial")
    shutil.copytree(
        users_cache.directory("downloads"), cache / "downloads", False, partial, os.link
    )
    for kind in ("probes", "wheel-sets"):
        shutil.copytree(users_cache.directory(kind), cache / kind)
    return cache


def test_a_locked_build_works_offline_after_a_prune_and_beside_further_ones(own_cache, tmp_path):
    archive = Path(shutil.make_archive(tmp_path / "scale", "zip", SCALE))
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/hipship.toml").write_text(
        'matrix = { rocm = "5.7", archs = "gfx90a" }\npackage.name = "scale"\n'
        f'package.source = {{ url = "{archive}", sha256 = "{sha256_of(archive)}" }}\n'
    )
    hipship, elsewhere = Hipship(own_cache, tmp_path / "recipe"), InProcess(own_cache, tmp_path)

    def prune():
        return elsewhere("cache", "prune", "--max-size=0", "--json").json

    hipship("sdk", "lock")
    archive.unlink()
    prune()
    build, in_use = hipship.start("build", "--json", "--offline"), set()
    while build.poll() is None:
        in_use |= {kept["kind"] for kept in prune()["kept"] if "running" in kept["reason"]}
        time.sleep(0.5)
    assert finish(build).cells["rocm5.7-wheel"]["status"] == "built"
    assert in_use >= {"logs", "probes", "python", "sysroots", "tmp"}
    assert {kept["kind"] for kept in prune()["kept"]} == {"downloads", "recipes", "sources"}
