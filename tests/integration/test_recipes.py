"""A project that was not written for hipship, and the keys that adapt it."""

import shutil
import zipfile
from pathlib import Path

import pytest

from support.command import Hipship, replace_in
from support.patching import write
from support.serving import serving

RECIPE = """\
[package]
name = "counter"
subdirectory = "app"

[matrix]
rocm = "5.7"
archs = "gfx1030"

[build]
definitions.GREETING = 'it says "hi" for $5:'
environment.STEP = 1
before-build = 'echo "#define STEP $STEP" > ../common/step.h'
before-wheel = 'install -D "$HIPSHIP_BUILD_DIR/greeting.h" -t "$HIPSHIP_PREFIX/include"'

[[overrides]]
rocm = "<6"
environment.STEP = 2

[test]
describe = "count 40"
"""


@pytest.fixture
def counter(new_cache, tmp_path):
    project = shutil.copytree(Path(__file__).parent / "projects/counter", tmp_path / "my project")
    (project / "hipship.toml").write_text(RECIPE)
    return Hipship(new_cache(), project)


def test_a_project_with_no_python_and_no_install_gets_a_wheel_that_runs(counter):
    outcome = counter("test", "--json")
    assert outcome.cells["rocm5.7-gfx1030"]["describe"] == 'it says "hi" for $5: 42'
    wheel = Path(outcome.json["builds"][0]["artifacts"][0])
    assert wheel.name == "counter-2.1+rocm5.7-py3-none-manylinux_2_28_x86_64.whl"
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"counter/bin/count", "counter/lib/libkernels.so", "counter/include/greeting.h"} < names
    # hipcc gets the architectures from a variable, so no cached object may stand in.
    assert counter("build", "--arch", "gfx90a", "--json").cells["rocm5.7-wheel"]["archs"] == [
        "gfx90a"
    ]


def test_the_network_is_closed_with_a_reason_until_the_recipe_opens_it(counter, tmp_path):
    (tmp_path / "served.txt").write_text("downloaded")
    recipe = counter.cwd / "hipship.toml"
    with serving(tmp_path) as url:
        script = counter.cwd / "app/get.cmake"
        script.write_text(
            f"file(DOWNLOAD {url}/served.txt got STATUS status)\nfile(READ got text)\n"
            'message(FATAL_ERROR "${status} with [${text}]")\n'
        )
        replace_in(recipe, "before-build = ", 'before-build = "cmake -P get.cmake" # ')
        said = counter("build", expect=1).stderr
        assert "the build tried to use the network" in said
        assert "network = true" in said
        replace_in(recipe, "[build]", "[build]\nnetwork = true")
        assert "with [downloaded]" in counter("build", expect=1).stderr
        assert "without --offline" in counter("build", "--offline", expect=1).stderr


def test_overrides_set_features_by_format_and_flags_win_over_them(hipship):
    with (hipship.cwd / "pyproject.toml").open("a") as recipe:
        recipe.write('[[tool.hipship.overrides]]\nformat = "deb"\nfeatures.banner = "off"\n')

    def banners(*flags):
        rows = hipship("matrix", "--format", "wheel,deb", *flags).stdout.splitlines()
        return [row.rpartition(" ")[2] for row in rows if "banner" in row]

    assert banners() == ["on", "off"]
    assert banners("--with", "banner") == ["on", "on"]


def test_a_project_that_builds_in_two_steps_keeps_its_tag_and_variants_need_names(hipship):
    """To setuptools, the kernels that CMake leaves in the package are only data."""
    project = hipship.cwd
    shutil.rmtree(project / "debian")
    with (project / "CMakeLists.txt").open("a") as cmake:
        cmake.write("set_property(TARGET scale PROPERTY LIBRARY_OUTPUT_DIRECTORY ../source/it)\n")
    pyproject = 'project = { name = "it", version = "3" }\n[tool.setuptools]\n'
    pyproject += 'packages = ["it"]\npackage-data.it = ["*.so"]\n'
    write(project, {"pyproject.toml": pyproject, "it/__init__.py": ""})
    hipship("init", "--rocm", "5.7", "--arch", "gfx90a", "--format", "wheel")
    replace_in(
        project / "hipship.toml", "[build]", 'axes.n = "a b"\n[build]\nlocal-version = "same"'
    )
    cells = hipship("build", "--json", expect=2).json["cells"]
    built, failed = sorted(cells, key=lambda cell: cell["status"])
    assert Path(built["artifacts"][0]).name == "it-3+same-py3-none-manylinux_2_28_x86_64.whl"
    assert failed["error"]["message"].startswith(f"{built['id']} also makes it-3+same-")


def test_a_makefile_fills_the_wheel_but_not_with_pytorchs_libraries(new_cache, tmp_path):
    rules = "libc10.so.2.9:\n\t$(CC) -shared -xc /dev/null -o $@\n"
    rules += "install:\n\tinstall -D -t $(PREFIX)/lib libc10.so.2.9\n"
    hipship = Hipship(new_cache(), write(tmp_path, {"Makefile": rules}))
    hipship("init", "--name", "made", "--rocm", "5.7", "--arch", "gfx90a")
    assert "made/lib/libc10.so.2.9 is a copy of PyTorch's" in hipship("build", expect=1).stderr
