"""What becomes of a cell's earlier artifacts in the output directory."""

import itertools
from functools import partial

import pytest

from hipship.build.output import publish
from support.killing import is_killed_at_change
from support.manifests import write_records

CELL = "rocm7.2-deb"


@pytest.fixture
def debs(tmp_path):
    """Returns a function that makes a build of one revision, in a directory of its own."""

    def make(revision, text=""):
        directory = tmp_path / f"build {revision}{text}"
        directory.mkdir()
        for name in (f"1.0-{revision}_amd64.deb", f"1.0-{revision}.dsc", "1.0.orig.tar.gz"):
            (directory / f"demo_{name}").write_text(f"{name} of {revision}{text}")
            write_records(directory / f"demo_{name}", CELL)
        return directory

    return make


def publish_build(build, dist):
    artifacts = [file for file in sorted(build.iterdir()) if file.suffix != ".json"]
    publish("demo", CELL, artifacts, dist / "rocm7.2", dist)


def files_in(directory):
    return {file.name: file.read_bytes() for file in directory.glob("[!.]*")}


def set_aside(dist):
    return [files_in(directory) for directory in dist.glob(".previous/*")]


def test_each_displaced_build_is_kept_whole_and_once(debs, tmp_path):
    first, second, first_again, dist = debs(1), debs(2), debs(1, " again"), tmp_path / "dist"
    for build in (first, second, first, second, first_again, second):
        publish_build(build, dist)
        assert files_in(dist / "rocm7.2") == files_in(build)
    assert len(set_aside(dist)) == 3
    assert all(files_in(build) in set_aside(dist) for build in (first, second, first_again))


def test_a_rebuild_under_the_same_names_sets_nothing_aside(debs, tmp_path):
    for build in (debs(1), debs(1, " again")):
        publish_build(build, tmp_path / "dist")
    assert not (tmp_path / "dist/.previous").exists()


def test_a_kill_at_any_moment_loses_nothing(debs, tmp_path):
    first, second = debs(1), debs(2)
    for number in itertools.count():
        dist = tmp_path / f"dist {number}"
        publish_build(first, dist)
        if not is_killed_at_change(number, partial(publish_build, second, dist)):
            break
        publish_build(second, dist)
        assert files_in(first) in set_aside(dist)
        assert files_in(dist / "rocm7.2") == files_in(second)
    assert number > 20
