"""The real SDKs: what they hold, running in them, and installing one from a lock."""

import json
import os
import re
import shutil
import signal
import tarfile
from pathlib import Path

import pytest

from hipship.binary.reader import read_artifact
from hipship.config.sdks import builtin_sdks
from hipship.sdk.provider import get_provider
from support.archive import Server
from support.command import REPOSITORY, Hipship, finish, processes_naming, replace_in, wait_until
from support.in_process import InProcess
from support.layouts import make_tree


@pytest.fixture
def installed(users_cache, tmp_path):
    """The root of SDK 5.7, and the record that lies beside it."""
    listed = InProcess(users_cache.root, tmp_path)("sdk", "list", "--json").json["sdks"]
    root = next(Path(sdk["path"]) for sdk in listed if sdk["name"] == "5.7")
    return root, json.loads(root.with_name("sdk.json").read_text())


def test_list_reads_versions_sonames_and_kernels_from_the_sdks(hipship):
    sdks = {sdk["name"]: sdk for sdk in hipship("sdk", "list", "--json").json["sdks"]}
    sonames = {
        sdks[name]["rocm"]: [
            sdks[name]["libraries"].get(library, {}).get("soname")
            for library in ("amdhip64", "rocblas", "hipblaslt")
        ]
        for name in ("5.7", "6.4", "7.2")
    }
    assert sonames == {
        "5.7": ["libamdhip64.so.5", "librocblas.so.0", None],
        "6.4": ["libamdhip64.so.6", "librocblas.so.4", None],
        "7.2": ["libamdhip64.so.7", "librocblas.so.5", "libhipblaslt.so.1"],
    }
    libraries = sdks["7.2"]["libraries"]
    assert libraries["rocblas"]["version"].startswith("5.2.")
    assert "gfx942" in set(libraries["rocblas"]["archs"]) - set(libraries["hipblaslt"]["archs"])


def test_roots_of_one_name_are_told_apart_by_their_ids(installed, new_cache, tmp_path):
    hipship = Hipship(new_cache(borrowing=[]), tmp_path)
    root, record = installed
    for digit, extras in (("1", []), ("2", ["libx-dev"])):
        record["lock"]["extras"] = extras
        directory = hipship.cache / f"sdks/5.7-{digit * 16}"
        make_tree(directory, f"root -> {root}", f"sdk.json = {json.dumps(record)}")
    assert re.search(r"5\.7@22222222 .*\n +with libx-dev", hipship("sdk", "list").stdout)
    assert hipship("sdk", "run", "5.7@22222222", "--", "true").stderr == ""
    hipship("sdk", "remove", "5.7@11111111")
    assert [directory.name for directory in hipship.cache.glob("sdks/*")] == [f"5.7-{'2' * 16}"]


def test_an_exported_archive_has_the_root_and_nothing_of_the_host(installed, new_cache, tmp_path):
    hipship = Hipship(new_cache(borrowing=[]), tmp_path)
    record = installed[1] | {"name": "tiny"}
    directory = make_tree(
        hipship.cache / "sdks/tiny-0000000000000000", f"sdk.json = {json.dumps(record)}"
    )
    kernel = "usr/lib/rocblas/library/Kernels.so-000-gfx90a.hsaco"
    kept = {"usr/lib/libamdhip64.so.5.7", "usr/lib/cmake/rocblas/rocblas-config.cmake"}
    make_tree(directory / "root", *kept, kernel, "etc/resolv.conf", "etc/hostname")
    for flag, expected in (("--kernels", {*kept, kernel}), ("--no-kernels", kept)):
        hipship("sdk", "export", "tiny", flag, "--output", "a:b.tar.gz")
        with tarfile.open(tmp_path / "a:b.tar.gz", "r:gz") as archive:
            assert {file.name[2:] for file in archive if file.isfile()} == expected
    assert "of the local provider" in hipship("sdk", "export", "local", expect=2).stderr


def test_debian_has_hip_6_4_with_hipblaslt(users_cache):
    lock = get_provider("debian").resolve(users_cache, "6.4-lt", builtin_sdks()["6.4-lt"], [])
    names = {package.name for package in lock.packages}
    assert {"libamdhip64-6", "libhipblaslt1"} <= names
    assert "libamdhip64-7" not in names


def test_run_sees_the_current_directory_a_read_only_sdk_and_no_network(hipship):
    script = "touch made; touch /usr/made || echo read-only; tail -n +3 /proc/net/dev; exit 7"
    result = hipship("sdk", "run", "6.4", "--", "sh", "-c", script, expect=7)
    assert (hipship.cwd / "made").exists()
    assert result.stdout.startswith("read-only\n")
    assert "eth" not in result.stdout
    assert "lo:" in result.stdout


@pytest.mark.parametrize(
    ("rocm", "magic"), [("5.7", b"__CLANG"), ("6.4", b"CCOB\2"), ("7.2", b"CCOB\3")]
)
def test_the_reader_agrees_with_clangs_bundler(hipship, rocm, magic):
    (hipship.cwd / "k.hip").write_text("__attribute__((global)) void KERNEL() {}\n")
    script = f"""
        flags="-c -fPIC -include hip/hip_runtime.h {"" if rocm == "5.7" else "--offload-compress"}"
        $HIPCXX $flags k.hip -DKERNEL=a -o a.o --offload-arch=gfx90a:xnack+ --offload-arch=gfx1030
        $HIPCXX $flags k.hip -DKERNEL=b -o b.o --offload-arch=gfx1100
        $HIPCXX -shared a.o b.o -o both.so
        for unit in a b; do
            objcopy --dump-section .hip_fatbin=$unit.bundle $unit.o
            ${{HIPCXX%/*}}/clang-offload-bundler --list --type=o --input=$unit.bundle | xargs
        done
    """
    listed = hipship("sdk", "run", rocm, "--", "sh", "-ec", script).stdout.splitlines()
    assert (hipship.cwd / "a.bundle").read_bytes().startswith(magic)
    bundles = list(read_artifact(hipship.cwd / "both.so").binaries[0].bundles)
    assert bundles == [set(re.findall(r"gfx\S+", line)) for line in listed]
    assert bundles == [{"gfx90a:xnack+", "gfx1030"}, {"gfx1100"}]


@pytest.fixture
def powerless_bwrap(tmp_path):
    """A PATH whose bwrap leaves its children no capabilities, as from Ubuntu 25.04."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").write_text(
        f'#!/bin/bash\nexec {shutil.which("bwrap")} --cap-drop ALL "${{@/#--cap-add/--cap-drop}}"\n'
    )
    (tmp_path / "bin/bwrap").chmod(0o755)
    return f"{tmp_path}/bin:{os.environ['PATH']}"


def test_a_lock_builds_after_a_kill_with_every_server_gone_and_no_capabilities_in_bwrap(
    hipship, new_cache, tmp_path, powerless_bwrap
):
    hipship("sdk", "lock", "--rocm", "7.2")
    lock = (hipship.cwd / "hipship.lock").read_text()
    assert "://" not in lock
    assert str(REPOSITORY) not in lock
    hipship("sdk", "lock", "--rocm", "7.2")
    assert (hipship.cwd / "hipship.lock").read_text() == lock

    later = Hipship(new_cache(borrowing=["downloads"]), hipship.cwd)
    with Server(tmp_path / "empty") as gone:
        sources = ("HIPSHIP_DEBIAN_MIRROR", "HIPSHIP_CONDA_CHANNEL", "PIP_INDEX_URL")
        env = dict.fromkeys(sources, gone.url) | {"PATH": powerless_bwrap}
        child = later.start("sdk", "install", "7.2", env=env)
        wait_until(lambda: any(later.cache.glob("tmp/*/entry/root/usr/bin/dpkg")), child)
        child.send_signal(signal.SIGKILL)
        finish(child, expect=-9)
        wait_until(lambda: not processes_naming(later.cache))
        assert not any(sdk["suites"] for sdk in later("sdk", "list", "--json").json["sdks"])

        cell = later("build", "--rocm", "7.2", "--json", env=env).cells["rocm7.2-wheel"]
        assert gone.requests == []
    with open(f"{cell['artifacts'][0]}.manifest.json") as manifest:
        used = json.load(manifest)["sdk"]["packages"]
    pinned = json.loads(lock)["sdks"]["7.2"]["root"]["packages"]
    assert [package for package in pinned if package in used] == used
    unused = {package["name"] for package in pinned if package not in used}
    assert {"lintian", "debhelper", "rpm"} <= unused
    assert "librocblas5" in {package["name"] for package in used}

    (installed,) = (sdk["id"] for sdk in later("sdk", "list", "--json").json["sdks"] if sdk["id"])
    user = later.start(
        "sdk", "run", installed, "--", "sh", "-c", "touch in; until [ -e out ]; do sleep .1; done"
    )
    wait_until((later.cwd / "in").exists, user)
    assert "another run uses SDK 7.2" in later("sdk", "remove", "7.2", expect=1).stderr
    (later.cwd / "out").touch()
    finish(user)
    later("sdk", "remove", "7.2")
    assert not [*later.cache.glob("sdks/*"), *later.cache.glob("tmp/*")]


def test_another_machine_downloads_exactly_what_the_lock_names(hipship, new_cache):
    recipe, lock_file = hipship.cwd / "pyproject.toml", hipship.cwd / "hipship.lock"
    # A package that ci/constraints.txt leaves free.
    replace_in(recipe, "command =", 'requires = ["sniffio==1.3.0"]\ncommand =')
    replace_in(recipe, "test -f {source}/CMakeLists.txt", "python3 -c 'import sniffio'")
    replace_in(
        recipe, "echo about {arch}", "python3 -c 'import sniffio; print(sniffio.__version__)'"
    )
    hipship("sdk", "lock")
    replace_in(recipe, "sniffio==1.3.0", "sniffio")
    assert "does not cover the Python requirements sniffio" in hipship("test", expect=2).stderr

    # As if 1.3.0 had been the newest on the day of the lock.
    replace_in(lock_file, "sniffio==1.3.0", "sniffio")
    elsewhere = Hipship(new_cache(borrowing=["sdks", "sysroots", "probes"]), hipship.cwd)
    assert elsewhere("test", "--json").cells["rocm5.7-gfx90a"]["describe"] == "1.3.0"
