"""A cell's artifacts, installed in a clean view of its SDK."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hipship.formats.wheel import requirements_of
from hipship.matrix.cell import BuildCell
from hipship.recipe.loader import Recipe
from hipship.sdk.overlay import throwaway_view
from hipship.sdk.sandbox import Mount, Sandbox
from hipship.sdk.wheelhouse import with_wheels


def runtime_requirements(recipe: Recipe) -> list[str]:
    """The Python packages that the project and its tests need."""
    return [*requirements_of(recipe, "project", "dependencies"), *recipe.config.test.requires]


@contextmanager
def installed(cell: BuildCell, artifacts: Sequence[Path], log: Path) -> Iterator[Sandbox]:
    cache = cell.toolbox.cache
    wheels = cell.toolbox.wheels(runtime_requirements(cell.recipe))
    mounts = [Mount(artifact, f"/artifacts/{artifact.name}") for artifact in artifacts]
    with throwaway_view(cache, cell.sdk, log) as clean:
        view = with_wheels(clean, cache, cell.sdk, wheels)
        cell.format.install(view.extended(*mounts), [mount.inside for mount in mounts])
        yield view
