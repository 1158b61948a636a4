"""What a wheel's binaries were built from: the evidence that one SDK's copy can serve all."""

import json
import shutil
from pathlib import Path

from pydantic import Field

from hipship.artifacts.manifest import Manifest, manifest_of, read_manifest
from hipship.build.cell import BuildCell
from hipship.formats.base import WORKSPACE, BuildContext
from hipship.formats.wheel.cmake_project import BUILD_DIRECTORY
from hipship.util.documents import read_document, write_document

_PROGRAM = Path(__file__).with_name("host_inputs_program.py")

# By member of the wheel, a hash for each of "sdk", "flags" and "sources".
HostInputs = dict[str, dict[str, str]]


class _WheelManifest(Manifest):
    host_inputs: HostInputs = Field(default_factory=dict)


def trace_host_inputs(cell: BuildCell, build: BuildContext, wheel: Path) -> HostInputs:
    """Ask the build directory about each binary that CMake built with Ninja."""
    has_ninja = (build.workspace / Path(BUILD_DIRECTORY).name / "build.ninja").exists()
    if cell.format_name != "wheel" or not has_ninja:
        return {}
    shutil.copyfile(_PROGRAM, build.workspace / _PROGRAM.name)
    program = ["python3", "-IS", f"{WORKSPACE}/{_PROGRAM.name}"]
    inside = f"{WORKSPACE}/{wheel.relative_to(build.workspace)}"
    result = cell.format.sandbox(build).capture([*program, inside, BUILD_DIRECTORY, WORKSPACE])
    # Only a universal wheel needs the answer, and it refuses a binary that has none.
    return dict(json.loads(result.stdout)) if result.ok else {}


def write_host_inputs(wheel: Path, inputs: HostInputs) -> None:
    """Add them to the wheel's manifest."""
    if inputs:
        manifest = dict(read_manifest(manifest_of(wheel)), host_inputs=inputs)
        write_document(manifest_of(wheel), _WheelManifest.model_validate(manifest))


def read_host_inputs(wheel: Path) -> HostInputs:
    return read_document(manifest_of(wheel), _WheelManifest, "Build again.").host_inputs
