"""A wheel cell whose groups of architectures go into wheels of their own."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from hipship.audit.artifacts import read_artifact
from hipship.formats.groups import split
from hipship.formats.repack import write_wheel
from hipship.matrix.cell import BuildCell
from hipship.matrix.describe import record
from hipship.matrix.host_inputs import HostInputs, read_host_inputs, write_host_inputs
from hipship.matrix.produce import produce
from hipship.matrix.repacking import opened, prove_each_group, relinker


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
