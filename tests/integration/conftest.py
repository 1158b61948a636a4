"""Real SDKs, installed once in the user's cache, and private caches that borrow them."""

import shutil
from pathlib import Path

import pytest

from hipship.util import settings
from hipship.util.cache import Cache
from support.command import REPOSITORY, Hipship
from support.gpus import make_stand_in_deb
from support.prebuilt import PrebuiltRecipe

DOWNLOADED = (
    "apt",
    "downloads",
    "kernels",
    "locks",
    "probes",
    "python",
    "sdks",
    "sysroots",
    "wheel-sets",
)


@pytest.fixture(scope="session")
def users_cache():
    cache = Cache(settings.cache_directory())
    Hipship(cache.root, REPOSITORY)("sdk", "install", "5.7", "6.4", "7.2")
    return cache


@pytest.fixture(scope="session")
def new_cache(users_cache):
    """Makes caches with no builds. They lie on the user's cache's disk, so that renames work."""
    with users_cache.scratch() as scratch:

        def make(borrowing=DOWNLOADED):
            directory = scratch / f"cache, number {len(list(scratch.iterdir()))}"
            directory.mkdir()
            for kind in borrowing:
                (directory / kind).symlink_to(users_cache.directory(kind))
            return directory

        yield make


@pytest.fixture
def hipship(new_cache, tmp_path):
    """hipship in a copy of a small HIP project."""
    project = shutil.copytree(Path(__file__).parent / "projects/scale", tmp_path / "my project")
    return Hipship(new_cache(), project)


@pytest.fixture(scope="session")
def stand_in_deb(tmp_path_factory):
    return make_stand_in_deb(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture
def prebuilt(new_cache, stand_in_deb, tmp_path):
    (tmp_path / "my recipe").mkdir()
    return PrebuiltRecipe(Hipship(new_cache(), tmp_path / "my recipe"), stand_in_deb)
