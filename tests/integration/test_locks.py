"""Locks that leave Debian's packages free, against an index of the test's own."""

import json
import shutil
from pathlib import Path

import pytest
from wheel.wheelfile import WheelFile

from support.command import REPOSITORY, Hipship, replace_in
from support.serving import serving

RECIPE = """\
package.name = "x"
matrix = { rocm = "5.7", archs = "gfx90a", formats = "deb" }
test.requires = ["tiny", "native"]
"""


class Project:
    def __init__(self, cache, directory):
        self.hipship, self.file = Hipship(cache, directory), directory / "hipship.lock"
        self.index = directory / "index"
        self.index.mkdir()
        (directory / "hipship.toml").write_text(RECIPE)
        shutil.copytree(Path(__file__).parent / "projects/scale/debian", directory / "debian")

    def release(self, version, *names, fields="", directory=None):
        for name in names:
            file = (directory or self.index) / f"{name}-{version}-py3-none-any.whl"
            with WheelFile(file, "w") as wheel:
                about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{fields}"
                wheel.writestr(f"{wheel.dist_info_path}/METADATA", about)
                wheel.writestr(f"{wheel.dist_info_path}/WHEEL", "Wheel-Version: 1.0\n")

    def lock(self, *flags, **env):
        pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": self.index.as_uri()}
        return self.hipship("sdk", "lock", *flags, env=pip | env)

    def sdk(self, name="5.7"):
        return json.loads(self.file.read_text())["sdks"][name]

    def wheels(self, name="5.7"):
        (wheels,) = self.sdk(name)["wheels"]
        return [file["path"].removesuffix("-py3-none-any.whl") for file in wheels["files"]]


@pytest.fixture
def project(new_cache, tmp_path):
    made = Project(new_cache(["downloads", "locks", "probes", "sdks"]), tmp_path)
    made.release("1", "tiny", "native")
    return made


def test_versions_hold_for_another_python_and_another_sdk_until_an_update(project):
    project.lock("--no-debian")
    assert project.sdk()["root"] is None
    project.release("2", "tiny", "native")

    # As if Debian had moved on from Python 3.9, and only `native` 2 had a wheel for the new one.
    replace_in(project.file, f'"python": "{project.sdk()["python"]}"', '"python": "3.9"')
    replace_in(project.file, "native-1-py3-none", "native-1-cp39-none")
    (project.index / "native-1-py3-none-any.whl").rename(
        project.index / "native-1-cp39-none-any.whl"
    )
    assert "no wheel of native==1" in project.lock().stderr
    assert project.wheels() == ["native-2", "tiny-1"]

    project.release("3", "tiny", "native")
    project.lock("--rocm", "6.4")
    assert (project.sdk("6.4")["root"], project.wheels("6.4")) == (None, ["native-2", "tiny-1"])
    project.lock("--update")
    assert (project.sdk()["root"], project.wheels()) == (None, ["native-3", "tiny-3"])
    project.lock("--debian")
    assert project.sdk()["root"]["packages"]


def test_a_cached_resolution_does_not_override_pips_constraints(project, tmp_path):
    project.release("2", "tiny")
    constraints = tmp_path / "my constraints.txt"
    for version in "12":
        constraints.write_text(f"tiny=={version}\n")
        project.lock(PIP_CONSTRAINT=constraints.as_uri())
        assert project.wheels() == ["native-1", f"tiny-{version}"]
        project.file.unlink()


def test_a_dependency_comes_from_its_own_index_though_the_recipe_does_not_require_it(
    project, tmp_path
):
    project.release("2", "tiny", fields="Requires-Dist: private\n")
    project.release("9", "private")
    (tmp_path / "ours/private").mkdir(parents=True)
    project.release("1", "private", directory=tmp_path / "ours/private")
    with serving(tmp_path) as url:
        (tmp_path / "hipship.toml").write_text(f'{RECIPE}build.indexes.private = "{url}/ours"')
        usual = {"PIP_INDEX_URL": tmp_path.as_uri(), "PIP_EXTRA_INDEX_URL": tmp_path.as_uri()}
        project.lock(PIP_NO_INDEX="", **usual)
    assert project.wheels() == ["native-1", "private-1", "tiny-2"]


def test_a_requirements_url_is_stored_without_its_credentials(project, tmp_path):
    with serving(project.index) as url:
        private = f"{url.replace('//', '//ci:s3cr3t@')}/tiny-1-py3-none-any.whl?token=s3cr3t"
        replace_in(tmp_path / "hipship.toml", '"tiny"', f'"tiny @ {private}"')
        project.lock("--no-debian")
    assert project.wheels() == ["native-1", "tiny-1"]
    for file in (project.file, *project.hipship.cache.glob("wheel-sets/*/*")):
        assert "s3cr3t" not in file.read_text()
    # With the server gone, only the lock can answer.
    replace_in(tmp_path / "hipship.toml", "s3cr3t", "newer")
    project.lock()


def test_a_flag_can_name_a_python_that_the_lock_lacks_and_the_recipe_cannot(new_cache, tmp_path):
    hipship = Hipship(new_cache(["downloads", "locks", "probes", "sdks"]), tmp_path)
    lock = json.loads((REPOSITORY / "tests/data/pythons/hipship.lock").read_text())
    sets = lock["sdks"]["5.7"]["wheels"]
    sets[:] = [wheels for wheels in sets if wheels["python"] == "3.11"]
    (tmp_path / "hipship.lock").write_text(json.dumps(lock))
    shutil.copytree(Path(__file__).parent / "projects/extension", tmp_path / "source")
    recipe = tmp_path / "hipship.toml"
    recipe.write_text(
        'package = { name = "x", source = "source" }\n'
        'matrix = { rocm = "5.7", archs = "gfx90a", python = ["3.11"] }\n'
    )
    # It gets as far as looking for that Python, which is a download.
    flags = ["build", "--axis=python=3.9", "--offline"]
    assert "out of date" not in (stderr := hipship(*flags, expect=3).stderr)
    assert "Python 3.9" in stderr
    replace_in(recipe, '"3.11"', '"3.9"')
    assert "does not cover Python 3.9" in hipship(*flags, expect=2).stderr


def test_a_build_requirement_can_name_the_projects_version(project, tmp_path):
    shutil.copy(Path(__file__).parent / "projects/scale/CMakeLists.txt", tmp_path)
    (tmp_path / "hipship.toml").write_text(
        'package = { name = "x", version = "1" }\n'
        'matrix = { rocm = "5.7", archs = "gfx90a" }\n'
        'build.requires = ["tiny=={version}"]\n'
    )
    project.release("99", "tiny", "auditwheel", "build", "patchelf")
    project.lock(PIP_CONSTRAINT="")
    assert project.wheels() == ["auditwheel-99", "build-99", "patchelf-99", "tiny-1"]
    replace_in(tmp_path / "hipship.toml", '"1"', '"2"')
    assert "tiny==2" in project.hipship("build", "--offline", expect=2).stderr
