"""--offline names what is missing before anything contacts a server."""

import os

import pytest

from hipship.util.downloads import DownloadStore, PinnedFile
from hipship.util.errors import MachineError
from support.in_process import InProcess


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    monkeypatch.setitem(os.environ, "HIPSHIP_OFFLINE", "")


def refuse(*arguments, **options):
    pytest.fail("something was downloaded")


def test_only_a_file_missing_from_the_store_is_an_error(cache, tmp_path):
    os.environ["HIPSHIP_OFFLINE"] = "1"
    (tmp_path / "kept.deb").write_text("kept")
    kept = DownloadStore(cache).adopt(tmp_path / "kept.deb")
    DownloadStore(cache).fetch("download", [kept], refuse)
    missing = PinnedFile(path="pool/missing.deb", size=1, sha256="0" * 64)
    with pytest.raises(MachineError, match=r"offline, and the cache lacks missing\.deb$"):
        DownloadStore(cache).fetch("download", [kept, missing], refuse)


def test_a_missing_sdk_is_named(cache, recipe_file, tmp_path):
    hipship = InProcess(cache.root, recipe_file.parent)
    mirror = {"HIPSHIP_DEBIAN_MIRROR": tmp_path.as_uri()}
    stderr = hipship("build", "--offline", "--rocm", "7.2", env=mirror, expect=3).stderr
    assert "offline, and the cache lacks SDK 7.2" in stderr


def test_a_mistyped_setting_does_not_mean_online(cache, tmp_path):
    env = {"HIPSHIP_OFFLINE": "ture", "HIPSHIP_DEBIAN_MIRROR": tmp_path.as_uri()}
    outcome = InProcess(cache.root, tmp_path)("sdk", "install", "7.2", env=env, expect=2)
    assert "HIPSHIP_OFFLINE is neither 1 nor 0" in outcome.stderr
