"""The universal cell, from its shares' wheels to proven artifacts."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from hipship.audit.artifacts import read_artifact
from hipship.base import progress
from hipship.formats.repack import write_wheel
from hipship.formats.universal import SdkWheels, merge
from hipship.matrix.cell import BuildCell
from hipship.matrix.describe import describe_merged, write_records
from hipship.matrix.host_inputs import read_host_inputs
from hipship.matrix.repacking import opened, prove_each_group, relinker
from hipship.matrix.universal import UniversalCell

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
