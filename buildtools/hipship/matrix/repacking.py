"""What the cells that merge or split finished wheels have in common."""

import zipfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hipship.audit.model import Artifact
from hipship.formats.groups import wheel_name
from hipship.formats.interface import WORKSPACE
from hipship.formats.repack import WheelContents, member_of, open_wheel
from hipship.formats.side_by_side import Relink
from hipship.matrix.cell import BuildCell
from hipship.matrix.produce import prepare_build, prove_cell


def opened(wheel: Path, stack: ExitStack) -> WheelContents:
    return open_wheel(stack.enter_context(zipfile.ZipFile(wheel)))


def relinker(cell: BuildCell, log: Path) -> Relink:
    """With the cell's own patchelf, which its lock pins."""

    def relink(binary: bytes, run_path: Sequence[str]) -> bytes:
        with cell.toolbox.cache.scratch() as workspace:
            (workspace / "source").mkdir()
            (workspace / "binary").write_bytes(binary)
            sandbox = cell.format.sandbox(prepare_build(cell, workspace, log, jobs=1, ccache=False))
            options = "--force-rpath", "--set-rpath", ":".join(run_path)
            sandbox.extended(cwd=WORKSPACE).check("patchelf", ["patchelf", *options, "binary"])
            return (workspace / "binary").read_bytes()

    return relink


def prove_each_group(
    cell: BuildCell, wheels: Mapping[str, Artifact], log: Path, others: Collection[str] = ()
) -> None:
    """`wheels` are by name, the main one first. `others` are the members for other SDKs."""
    own = {
        name: replace(
            wheel,
            files=tuple(file for file in wheel.files if file not in others),
            binaries=tuple(each for each in wheel.binaries if member_of(each) not in others),
        )
        for name, wheel in wheels.items()
    }
    main, groups = next(iter(own)), cell.recipe.config.wheel.groups_of(cell.archs)
    if not groups:
        prove_cell(cell, [own[main]], log)
    for group, archs in groups.items():
        prove_cell(replace(cell, archs=archs), [own[main], own[wheel_name(main, group)]], log)
