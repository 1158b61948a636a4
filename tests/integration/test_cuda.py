"""A cell on this machine's CUDA toolkit."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.command import replace_in

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no CUDA toolkit")


@pytest.fixture
def version(hipship):
    """Turns the project into one for CUDA."""
    (hipship.cwd / "src/scale.cu").write_text(
        '__global__ void scale(float* x) { *x *= 2; }\nextern "C" void scale_banner() {}\n'
    )
    replace_in(hipship.cwd / "CMakeLists.txt", "scale HIP", "scale CUDA")
    replace_in(hipship.cwd / "CMakeLists.txt", "scale.hip", "scale.cu")
    return re.search(r"release (\d+)", subprocess.getoutput("nvcc --version"))[1]


def test_it_is_built_proven_and_tested(hipship, version):
    report = hipship("test", "--cuda", version, "--arch", "sm_80,sm90", "--json").json
    assert [(cell["id"], cell["status"], cell["level"]) for cell in report["cells"]] == [
        (f"cuda{version}-sm80", "passed", "host"),
        (f"cuda{version}-sm90", "passed", "host"),
    ]
    (wheel,) = map(Path, report["builds"][0]["artifacts"])
    assert wheel.parent.name == f"cuda{version}"
    assert f"+cuda{version}-" in wheel.name


def test_a_project_that_ignores_the_architecture_fails_the_proof(hipship, version):
    fixed = "set(CMAKE_CUDA_ARCHITECTURES 80)\nproject("
    replace_in(hipship.cwd / "CMakeLists.txt", "project(", fixed)
    stderr = hipship("build", "--cuda", version, "--arch", "sm90", expect=1).stderr
    assert "sm90 is missing" in stderr
    assert "sm80 was not asked for" in stderr
