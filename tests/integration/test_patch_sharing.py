"""A series that is shared: through symbolic links, or between runs at the same time."""

import errno
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from support.command import Hipship, finish, wait_until
from support.patching import (
    commit,
    contents,
    diff,
    numbered,
    on_series,
    write,
    write_series,
)

OLD = dict.fromkeys("abcd", numbered())
OURS = numbered(line9="ours")
SERIES = {f"{name}.patch": diff(name, OLD[name], OURS) for name in "ab"}
# Moves a.patch, and has b.patch.
NEW = OLD | {"a": "first\n" + OLD["a"], "b": OURS}


@pytest.fixture
def hipship(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPSHIP_CACHE", str(tmp_path / "cache"))
    for name, files in (("tree", OLD), ("old", OLD), ("new", NEW)):
        write(tmp_path / name, files)
    write_series(tmp_path / "shared", SERIES)
    return partial(on_series, tmp_path, series="linked")


@pytest.fixture
def linked(hipship, tmp_path):
    """A directory of links to the shared series and its patches."""
    directory = write(tmp_path / "linked", {})
    for file in (tmp_path / "shared").iterdir():
        file.chmod(0o660)
        (directory / file.name).symlink_to(f"../shared/{file.name}")
    return directory


def test_refresh_writes_through_links_and_keeps_a_dropped_original(hipship, tmp_path, linked):
    hipship("refresh", "--against=new")
    links = {file.name: os.readlink(file) for file in linked.iterdir()}
    assert links == {name: f"../shared/{name}" for name in ("a.patch", "series")}
    assert hipship("check", "--against=new", series="shared").statuses == {"a.patch": "applies"}
    assert {mode & 0o777 for mode, _ in contents(tmp_path / "shared").values()} == {0o660}
    assert (tmp_path / "shared/b.patch").read_text() == SERIES["b.patch"]
    assert next((tmp_path / "cache").rglob("a.patch")).read_text() == SERIES["a.patch"]


def test_new_and_from_git_leave_the_shared_series_whole(hipship, tmp_path, linked):
    write(tmp_path / "tree", {"c": OURS})
    hipship("new", "c", "--against=old")
    hipship("to-git", "git")
    commit(write(tmp_path / "git", {"d": OURS}), "d")
    hipship("from-git", "git")
    assert all(file.is_symlink() for file in linked.iterdir())
    for series in ("linked", "shared"):
        statuses = hipship("check", "--against=old", series=series).statuses
        assert statuses == {f"{name}.patch": "applies" for name in "abcd"}


def test_new_does_not_overwrite_a_file_beside_the_shared_series(hipship, tmp_path, linked):
    before = contents(write(tmp_path / "shared", {"c.patch": "set aside\n"}))
    write(tmp_path / "tree", {"c": OURS})
    assert "c.patch exists" in hipship("new", "c", "--against=old", expect=2).stderr
    assert contents(tmp_path / "shared") == before


def test_refresh_writes_in_a_linked_directory_and_removes_nothing_there(hipship, tmp_path):
    write(tmp_path / "linked", {"series": "common/a.patch\ncommon/b.patch\n"})
    (tmp_path / "linked/common").symlink_to("../shared")
    hipship("refresh", "--against=new")
    assert hipship("check", "--against=new").statuses == {"common/a.patch": "applies"}
    assert (tmp_path / "shared/b.patch").exists()


def test_a_full_disk_changes_neither_links_nor_originals(hipship, tmp_path, linked, monkeypatch):
    (linked / "series").unlink()
    shutil.copy(tmp_path / "shared/series", linked)
    before, rename = (contents(linked), contents(tmp_path / "shared")), Path.replace

    def failing(source, target):
        if source.name.startswith("new-") and target.name == "series":
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    hipship("refresh", "--against=new", expect=3)
    assert (contents(linked), contents(tmp_path / "shared")) == before


def test_a_refused_command_leaves_no_new_directory(hipship, tmp_path):
    hipship("new", "nothing", "--against=old", series="debian/patches", expect=2)
    assert not (tmp_path / "debian").exists()


def overlap(directory, first, second):
    """Run `second` while `first` is held in tar, which it calls after it has read the series."""
    shutil.make_archive(directory / "old", "tar", directory, "old")
    tar = f"""#!/bin/sh
        touch {directory}/held; while [ -e {directory}/held ]; do sleep 0.05; done
        exec {shutil.which("tar")} "$@"
    """
    (write(directory / "bin", {"tar": tar}) / "tar").chmod(0o755)
    path = {"PATH": f"{directory / 'bin'}:{os.environ['PATH']}"}
    one = Hipship(directory / "cache-1", directory).start(
        "patch", *first, "--against=old.tar", env=path
    )
    wait_until((directory / "held").exists, one)
    try:
        two = Hipship(directory / "cache-2", directory).start("patch", *second)
        # It says that it waits, or else runs to its end.
        two.stderr.readline()
    finally:
        (directory / "held").unlink()
    finish(one)
    return finish(two)


@pytest.mark.parametrize(
    ("first", "second", "tree", "expected"),
    [
        ("shared", "shared", "tree", "abcd"),
        ("linked", "shared", "other", "abcd"),
        ("not/yet", "not/yet", "other", "cd"),
    ],
)
def test_two_new_patches_at_once_both_reach_the_series(
    hipship, tmp_path, linked, first, second, tree, expected
):
    hipship("apply" if tree == "tree" else "check")
    write(tmp_path / "other", OLD | {"d": OURS})
    write(tmp_path / "tree", {"c": OURS, "d": OURS})
    overlap(
        tmp_path,
        ["new", "c", "--only=c", f"--series={first}", "--tree=tree"],
        ["new", "d", "--only=d", f"--series={second}", f"--tree={tree}", "--against=old"],
    )
    names = (tmp_path / second / "series").read_text().split()
    assert names == [f"{name}.patch" for name in expected]


@pytest.mark.parametrize("command", [["refresh", "--against=new"], ["apply"]])
def test_a_command_that_waits_sees_the_patch_that_was_added(hipship, tmp_path, command):
    write(tmp_path / "tree", {"c": OURS})
    second = [*command, "--series=shared", "--tree=old", "--json"]
    outcome = overlap(tmp_path, ["new", "c", "--series=shared", "--tree=tree"], second)
    assert [patch["name"] for patch in outcome.json["patches"]] == [*SERIES, "c.patch"]
