"""Builds the cells that split a wheel by architecture or merge the wheels of several SDKs."""

import zipfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hipship.binary.model import Artifact
from hipship.binary.reader import read_artifact
from hipship.build.cell import BuildCell
from hipship.build.describe import describe_merged, record, write_records
from hipship.build.steps import prepare_build, produce, prove_cell
from hipship.build.universal import UniversalCell
from hipship.formats.base import WORKSPACE
from hipship.formats.wheel.groups import Relink, split, wheel_name
from hipship.formats.wheel.host_inputs import HostInputs, read_host_inputs, write_host_inputs
from hipship.formats.wheel.universal import SdkWheels, merge
from hipship.formats.wheel.wheel_file import WheelContents, member_of, open_wheel, write_wheel
from hipship.util import progress

# What the cells that merge or split finished wheels have in common.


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


# A wheel cell whose groups of architectures go into wheels of their own.


def produce_groups(cell: BuildCell, directory: Path, *, jobs: int, ccache: bool) -> list[str]:
    """One build for each group. With ccache, all but the first compile only GPU code."""
    cache, compiled, builds = cell.toolbox.cache, set(), {}
    inputs: HostInputs = {}
    with cache.scratch() as scratch, ExitStack() as stack:
        for group, archs in cell.recipe.config.wheel.groups_of(cell.archs).items():
            (scratch / group).mkdir()
            whole = replace(cell, archs=archs)
            compiled.update(produce(whole, scratch / group, jobs=jobs, ccache=ccache))
            (built,) = (scratch / group).glob("*.whl")
            builds[group] = opened(built, stack)
            # What stays in the main wheel has the same bytes in every group's build.
            inputs = inputs or read_host_inputs(built)
        log = cache.new_log(f"{cell.log_name}-split")
        wheels = {
            each.name: read_artifact(write_wheel(each, scratch, cell.epoch))
            for each in split(builds, cell.sdk.rocm, relinker(cell, log))
        }
        prove_each_group(cell, wheels, log)
        for wheel in wheels.values():
            record(cell, wheel, directory)
            own = {name: inputs[name] for name in wheel.files if name in inputs}
            write_host_inputs(directory / wheel.path.name, own)
    return sorted(compiled)


# The universal cell, from its shares' wheels to proven artifacts.

_PYPI_LIMIT = 100 << 20


def produce_universal(cell: UniversalCell, directory: Path) -> list[str]:
    """The merged wheel is proven again in each SDK, with the files that it uses there."""
    cells, rules = [each for each, _ in cell.shares], cell.recipe.config.wheel
    log = cells[0].toolbox.cache.new_log(cell.log_name)
    with ExitStack() as stack:
        shares = [_share(each, files, log, stack) for each, files in cell.shares]
        merged = merge(shares, rules)
        wheels = {
            each.name: read_artifact(write_wheel(each, directory, cell.epoch)) for each in merged
        }
    own = [
        {wheel.stored_name(name) for wheel in merged for name in share.own.get(wheel.name, ())}
        for share in shares
    ]
    for each, files in zip(cells, own, strict=True):
        prove_each_group(each, wheels, log, others=set().union(*own) - files)
    for wheel in wheels.values():
        write_records(wheel.path, describe_merged(cell, wheel, list(zip(cells, own, strict=True))))
        if wheel.size > _PYPI_LIMIT:
            progress.note(f"{wheel.path.name} is over PyPI's usual 100 MiB: see wheel.groups")
    return []


def _share(cell: BuildCell, files: Sequence[Path], log: Path, stack: ExitStack) -> SdkWheels:
    wheels, host_inputs = [], {}
    for file in files:
        wheel, recorded = opened(file, stack), read_host_inputs(file)
        wheels.append(wheel)
        for name in wheel.members:
            if inputs := recorded.get(wheel.stored_name(name)):
                host_inputs[name] = inputs
    # A group's name is the main wheel's and more.
    wheels.sort(key=lambda wheel: wheel.name)
    groups = list(cell.recipe.config.wheel.groups_of(cell.archs))
    return SdkWheels(cell.sdk.name, cell.sdk.rocm, wheels, groups, host_inputs, relinker(cell, log))
