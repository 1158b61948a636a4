"""A cell's source package."""

from pathlib import Path

from hipship.base import progress
from hipship.base.files import copying
from hipship.formats.kinds import APPLY_THEIR_PATCHES
from hipship.matrix.cell import BuildCell
from hipship.matrix.produce import before_build, copy_unpatched, prepare_build


def export_source(cell: BuildCell, directory: Path) -> list[Path]:
    """Nothing is compiled. The files go to `folder` together, or not at all."""
    cache = cell.toolbox.cache
    with (
        progress.step(f"make the source package of {cell.id}"),
        cache.lock(f"source-{cell.key}"),
        cache.scratch() as workspace,
    ):
        copy_unpatched(cell, workspace)
        log = cache.new_log(f"{cell.log_name}-source")
        build = prepare_build(cell, workspace, log, jobs=1, ccache=False)
        if cell.format_name in APPLY_THEIR_PATCHES:
            build = before_build(cell, build)
        targets = {
            file: directory / file.name for file in cell.format.source_package(build, build.patches)
        }
        directory.mkdir(parents=True, exist_ok=True)
        # If the output lies in the source, these keep it out of the next build.
        (directory / "CACHEDIR.TAG").touch()
        (directory / ".gitignore").write_text("*\n")
        with copying(targets):
            return list(targets.values())
