"""`hipship test --artifacts`: testing what was built elsewhere."""

import shutil
from pathlib import Path

import pytest

from support.command import Hipship
from support.gpus import on_machine_with


@pytest.fixture(scope="module")
def built(new_cache, tmp_path_factory):
    """A directory with a wheel. Test results in the source directory cause no rebuild."""
    project = tmp_path_factory.mktemp("built") / "scale"
    shutil.copytree(Path(__file__).parent / "projects/scale", project)
    builder = Hipship(new_cache(), project)
    builder("test")
    assert builder("build", "--json").cells["rocm5.7-wheel"]["status"] == "cached"
    return project / "dist"


def test_our_artifacts_are_tested_and_nothing_is_built(hipship, built):
    (hipship.cwd / "src/scale.hip").write_text("no longer compiles")
    report = hipship("test", "--artifacts", built, "--json").json
    assert [(cell["id"], cell["status"]) for cell in report["cells"]] == [
        ("rocm5.7-gfx90a", "passed")
    ]
    assert report["builds"] == []
    assert (
        "has no wheel for rocm7.2"
        in hipship("test", "--artifacts", built, "--rocm=7.2", expect=2).stderr
    )


def test_a_cell_that_the_sdk_cannot_build_does_not_pass(hipship):
    recipe = hipship.cwd.parent / "hipship.toml"
    recipe.write_text(
        'package = { name = "scale", source = "my project" }\n'
        'matrix = { rocm = "5.7", archs = "gfx90a gfx1201" }\n'
    )
    stderr = hipship("test", recipe, "--cell=rocm5.7-gfx1201", expect=2).stderr
    assert "no cell is left" in stderr


def test_a_wheel_without_a_manifest_is_read_for_its_architectures(hipship, built, tmp_path):
    (wheel,) = built.rglob("*.whl")
    (tmp_path / "downloads").mkdir()
    shutil.copy(wheel, tmp_path / "downloads")
    flags = ["--artifacts", tmp_path / "downloads", "--arch=gfx90a,gfx1100", "--json"]
    cells = hipship("test", *flags, expect=1).cells
    assert cells["rocm5.7-gfx90a"]["status"] == "passed"
    assert "has no code for gfx1100, only for gfx90a" in cells["rocm5.7-gfx1100"]["reason"]


def test_another_sdk_shows_that_a_wheel_does_not_load_there(hipship, built):
    result = hipship("test", "--artifacts", built, "--on", "7.2", "--json", expect=1)
    (cell,) = result.json["cells"]
    assert (cell["id"], cell["on"], cell["status"]) == ("rocm5.7-gfx90a", "7.2", "failed")
    assert "libamdhip64.so.5" in cell["reason"]
    assert "--on 7.2 --cell rocm5.7-gfx90a" in result.stderr


def test_an_artifact_that_differs_from_its_manifest_is_refused(hipship, built, tmp_path):
    (wheel,) = shutil.copytree(built, tmp_path / "copy").rglob("*.whl")
    wheel.write_bytes(wheel.read_bytes()[:-100])
    flags = ["test", "--artifacts", tmp_path / "copy"]
    assert "not the file that its manifest describes" in hipship(*flags, expect=2).stderr
    Path(f"{wheel}.manifest.json").unlink()
    assert "can't be read" in hipship(*flags, expect=2).stderr


def test_the_real_runtime_finds_no_gpu_behind_fake_device_nodes(hipship, built, tmp_path):
    machine = on_machine_with(tmp_path / "machine", ["gfx90a"])
    (cell,) = hipship("test", "--artifacts", built, "--json", prefix=machine).json["cells"]
    assert (cell["status"], cell["level"]) == ("passed", "host")
    assert "on GPU 0, the probe kernel failed" in cell["reason"]


def test_shards_make_one_report_which_a_refused_run_does_not_spoil(hipship, built):
    flags = ["--artifacts", built, "--arch=gfx90a,gfx90c"]
    hipship("test", *flags, "--shard=1/2")
    assert hipship("report", "--json", expect=1).cells["rocm5.7-gfx90c"]["marks"] == ["missing"]
    hipship("test", *flags, "--shard=2/2", expect=1)
    hipship("test", "--arch=gfx90a,gfx1201", expect=2)
    assert hipship("report", "--json", expect=1).json["summary"] == "1 passed on the host, 1 failed"
