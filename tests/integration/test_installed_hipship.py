"""hipship as users get it: from its wheel, its sdist or its git URL, far from this checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import ON_THE_HOST, REPOSITORY
from support.repository import committed_copy

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def files_in(package):
    files = (file for file in package.rglob("*") if "__pycache__" not in file.parts)
    return {file.relative_to(package): file.read_bytes() for file in files if file.is_file()}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    checkout = committed_copy(directory / "checkout")
    subprocess.run(
        [sys.executable, "-m", "build", "-s", "-w", "-o", directory, checkout], check=True
    )
    (wheel,), (sdist,) = directory.glob("*.whl"), directory.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{checkout.as_uri()}"}


@pytest.fixture(scope="module")
def environment(sources, tmp_path_factory):
    """With only what hipship says that it depends on."""
    directory = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", directory], check=True)
    pip = [*PIP, "--python", directory / "bin/python", "install", "--no-compile"]
    subprocess.run([*pip, sources["wheel"]], check=True)
    return directory, pip


@pytest.fixture(scope="module")
def cache(new_cache):
    """The three installations are the same code, so they share one build."""
    return new_cache()


@pytest.mark.parametrize("kind", ["wheel", "sdist", "git"])
def test_it_installs_whole_and_builds_a_recipe(sources, environment, cache, tmp_path, kind):
    directory, pip = environment
    subprocess.run([*pip, "--force-reinstall", "--no-deps", sources[kind]], check=True)
    (package,) = directory.glob("lib/*/site-packages/hipship")
    assert files_in(package) == files_in(REPOSITORY / "buildtools/hipship")
    project = shutil.copytree(Path(__file__).parent / "projects/scale", tmp_path / "project")
    env = {**os.environ, **ON_THE_HOST, "HIPSHIP_CACHE": str(cache), "PYTHONPATH": ""}

    def hipship(*arguments):
        command = [directory / "bin/hipship", *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=project, env=env))

    ((wheel,),) = (cell["artifacts"] for cell in hipship("build")["cells"])
    assert Path(wheel).parent == project / "dist/rocm5.7"
    (index,) = hipship("index")["indexes"]
    assert [Path(file["path"]).name for file in index["files"]] == [Path(wheel).name]
    # Neither the artifacts nor the site count as source.
    assert hipship("build")["cells"][0]["status"] == "cached"


def test_pypi_would_take_the_wheel_and_the_sdist(sources):
    twine = [sys.executable, "-m", "twine", "check", "--strict"]
    subprocess.run([*twine, sources["wheel"], sources["sdist"]], check=True)
