"""The trial's options, and its servers: the replicas, or AMD's own."""

import os
import urllib.request
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import pytest

import debian_root
import replica
from hipship.util.namespaces import remove_tree
from releases import RELEASES, Release
from support.command import REPOSITORY, Hipship


@dataclass(frozen=True)
class Server:
    url: str
    # What points hipship at it.
    variables: dict[str, str]
    # The directory that a replica serves. None for AMD's own.
    site: Path | None

    def key(self, release: Release) -> bytes:
        with urllib.request.urlopen(f"{self.url}/{release.key}") as response:
            return response.read()


def pytest_addoption(parser):
    add = parser.addoption
    add("--amd-servers", action="store_true", help="use AMD's real servers, not the replicas")
    add("--rocm", action="append", choices=RELEASES, help="try this release; default: all")
    add("--trial-cache", type=Path, default=replica.DEFAULT_DIRECTORY, help="for replicas and SDKs")


def pytest_generate_tests(metafunc):
    releases = [RELEASES[name] for name in metafunc.config.option.rocm or RELEASES]
    metafunc.parametrize("release", releases, ids=lambda release: release.sdk, scope="session")


@pytest.fixture(scope="session")
def server(release, pytestconfig):
    if pytestconfig.option.amd_servers:
        assert not {"HIPSHIP_AMD_MIRROR", "HIPSHIP_AMD_KEYRING"} & set(os.environ)
        yield Server(release.server, {}, None)
        return
    site = replica.make_replicas(pytestconfig.option.trial_cache.resolve(), [release])
    with replica.serve(site) as url:
        keyring = str(site / replica.KEYRING)
        yield Server(url, {"HIPSHIP_AMD_MIRROR": url, "HIPSHIP_AMD_KEYRING": keyring}, site)


@pytest.fixture(scope="session")
def hipship(release, server, pytestconfig):
    """hipship with a cache of its own, so that a replica's SDK is never taken for AMD's."""
    directory = pytestconfig.option.trial_cache / ("cache" if server.site else "cache-of-amd")
    if server.site:
        # An SDK from before the replica was made again has packages that it no longer serves.
        made = (server.site / release.dnf).stat().st_mtime
        for record in directory.glob(f"sdks/{release.sdk}-*/sdk.json"):
            if record.stat().st_mtime < made:
                remove_tree(record.parent)
    return partial(Hipship(directory.resolve(), REPOSITORY), env=server.variables)


@pytest.fixture(scope="session")
def tarball_of(tmp_path_factory):
    @cache
    def bootstrap(suite):
        tarball = tmp_path_factory.mktemp(suite) / "root.tar"
        debian_root.bootstrap(suite, tarball)
        return tarball

    return bootstrap


@pytest.fixture
def root(tmp_path):
    root = debian_root.DebianRoot(tmp_path / "root")
    yield root
    root.remove()
