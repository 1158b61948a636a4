"""An SDK is a base and layers, and a build sees exactly the packages that it asked for."""

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from hipship.config.loader import load_recipe
from hipship.registry import FORMATS
from hipship.sdk.lock import SdkLock
from hipship.sdk.provider import SdkRequest
from hipship.util.cache import Cache
from hipship.util.downloads import DownloadStore, PinnedFile
from support.command import REPOSITORY, Hipship, replace_in
from support.layouts import make_tree

KERNELS = "usr/lib/*/rocblas/*/library/Kernels.so-000-gfx90a*"


@pytest.fixture
def install(new_cache, tmp_path):
    """Return a function that installs an SDK for a recipe with these packages."""
    cache = Cache(new_cache())

    def for_packages(*packages, name="5.7"):
        recipe = tmp_path / "hipship.toml"
        recipe.write_text(
            f'package.name = "x"\nmatrix.archs = "gfx90a"\nbuild.packages = {list(packages)}\n'
        )
        return SdkRequest.of(load_recipe(recipe), name).install(cache)

    return for_packages


def programs(sdk, *names):
    return [name for name in names if sdk.runtime.capture(["sh", "-c", f"command -v {name}"]).ok]


def files_of(sdk):
    files = (file for file in sdk.root.rglob("*") if not file.is_symlink() and file.is_file())
    return {file.relative_to(sdk.root): file.stat() for file in files}


def pin_older_version(name, file, cache):
    """Repack one of a lock's packages with a lower version, and pin that."""
    lock, store = json.loads(file.read_text()), DownloadStore(cache)
    (pin,) = (deb for deb in lock["sdks"]["5.7"]["root"]["packages"] if deb["name"] == name)
    with cache.scratch() as scratch:
        subprocess.check_call(["dpkg-deb", "-R", store.path_of(PinnedFile(**pin)), scratch / "deb"])
        old = f"{pin['version']}~old"
        replace_in(scratch / "deb/DEBIAN/control", f"Version: {pin['version']}", f"Version: {old}")
        subprocess.check_call(["dpkg-deb", "--root-owner-group", "-b", "deb"], cwd=scratch)
        pin |= store.adopt(scratch / "deb.deb").model_dump() | {"version": old}
    file.write_text(json.dumps(lock))


def test_a_recipe_sees_its_own_packages_and_no_other_recipes(install):
    both, one, none = install("hello", "tree"), install("tree"), install()
    assert [programs(sdk, "hello", "tree") for sdk in (both, one, none)] == [
        ["hello", "tree"],
        ["tree"],
        [],
    ]
    assert len({sdk.digest for sdk in (both, one, none)}) == 3
    assert both.runtime.read("dpkg", ["dpkg", "--audit"]) == ""


def test_a_layer_shares_the_files_of_packages_and_nothing_that_a_script_may_edit(install):
    base, layer = files_of(install()), files_of(install("tree"))
    shared = {name for name in base if layer[name].st_ino == base[name].st_ino}
    own_size = sum(file.st_size for name, file in layer.items() if name not in shared)
    assert own_size < sum(file.st_size for file in base.values()) / 50
    edited = [name for name in shared if name.parts[0] == "etc" or name.parts[:2] == ("var", "log")]
    assert edited == []
    assert Path("var/lib/dpkg/status") not in shared


def test_only_a_format_gets_its_tools_and_only_tests_get_kernel_data(install):
    base = install()
    deb, rpm = (base.with_tools(FORMATS[name].tools) for name in ("deb", "rpm"))
    assert [programs(sdk, "dh", "lintian", "rpmbuild") for sdk in (base, deb, rpm)] == [
        [],
        ["dh", "lintian"],
        ["rpmbuild"],
    ]
    assert not [file for sdk in (base, deb, rpm) for file in sdk.root.glob(KERNELS)]
    tested = deb.with_kernels(["gfx90a"])
    assert all(file.stat().st_size for file in tested.root.glob(KERNELS))
    assert {file.parent.stat().st_mode & 0o777 for file in tested.root.glob(KERNELS)} == {0o755}
    assert base.libraries()["rocblas"].archs == tested.libraries()["rocblas"].archs


def test_a_lock_keeps_its_pins_for_a_new_package_and_gives_none_that_the_recipe_dropped(
    install, new_cache, tmp_path
):
    cache = Cache(new_cache())

    def locked():
        Hipship(cache.root, tmp_path)("sdk", "lock")
        root = json.loads((tmp_path / "hipship.lock").read_text())["sdks"]["5.7"]["root"]
        return {package["name"]: package["version"] for package in root["packages"]}

    recipe = tmp_path / "hipship.toml"
    shutil.copytree(Path(__file__).parent / "projects/scale/debian", tmp_path / "debian")
    recipe.write_text(
        'package.name = "x"\nbuild.packages = []\n'
        'matrix = { rocm = "5.7", archs = "gfx90a", formats = "deb" }\n'
    )
    locked()
    # As if the lock were older than the mirror's dwz, which is among the deb format's tools.
    pin_older_version("dwz", tmp_path / "hipship.lock", cache)
    before = locked()
    assert before["dwz"].endswith("~old")
    replace_in(recipe, "[]", '["tree"]')
    after = locked()
    assert dict(after.items() - before.items()).keys() == {"tree"}
    assert before.items() <= after.items()
    assert [programs(sdk, "tree") for sdk in (install("tree"), install())] == [["tree"], []]


def test_a_package_that_the_base_provides_under_another_name_can_be_locked(install):
    assert "libz-dev" not in install().lock.names
    sdk = install("libz-dev")
    assert sdk.packages == install().packages
    assert not replace(sdk.request, locked=SdkLock(root=sdk.lock)).lock_mismatch


def test_a_named_distro_names_its_suite_in_a_debs_version(hipship):
    result = hipship("patch", "export", "--rocm", "debian-13", "--format", "deb", "--json")
    assert "+rocm5.7.trixie.dsc" in result.stdout


def test_an_sdk_that_the_first_release_stored_is_listed_and_needs_no_network_for_its_layers(
    install, new_cache, tmp_path
):
    hipship = Hipship(new_cache(["downloads"]), tmp_path)
    base = install()
    whole = base.request.install_whole(base.cache)
    record = json.loads((REPOSITORY / "tests/data/d8f4cb4/sdk.json").read_text())
    stored = make_tree(hipship.cache / f"sdks/5.7-{'1' * 16}", f"root -> {whole.root}")
    (stored / "sdk.json").write_text(json.dumps(record))
    assert "Lintian" in hipship("sdk", "run", "5.7@11111111", "--", "lintian", "--version").stdout
    assert base.provider.open(base.cache, stored).lock.model_dump() == record["lock"]

    # Debian's updates will have replaced some of its packages.
    record["lock"]["packages"] = whole.lock.model_dump()["packages"]
    (stored / "sdk.json").write_text(json.dumps(record))
    # A root to start from, which saves this test a minute.
    (stored / "layers").mkdir()
    (stored / "layers/base").symlink_to(base.directory)
    with mock.patch.dict(os.environ, HIPSHIP_OFFLINE="1"):
        assert base.request.install(Cache(hipship.cache)).packages == base.packages
