"""Artifacts, installed in a clean view of an SDK."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hipship.base.store import PinnedFile
from hipship.formats.registry import FORMAT_BY_NAME
from hipship.formats.wheel import requirements_of
from hipship.recipe.loader import Recipe
from hipship.sdk.lock import WheelSet
from hipship.sdk.overlay import throwaway_view
from hipship.sdk.sandbox import Mount, Sandbox
from hipship.sdk.sysroot import fetch_sysroot
from hipship.sdk.toolbox import Toolbox
from hipship.sdk.wheelhouse import with_wheels


def runtime_requirements(recipe: Recipe) -> list[str]:
    """The Python packages that the project and its tests need."""
    return [*requirements_of(recipe, "project", "dependencies"), *recipe.config.test.requires]


def fetch_tools(toolbox: Toolbox, wheels: WheelSet, sysroot: Sequence[PinnedFile] = ()) -> None:
    """Ahead of a job, since a cluster's nodes may have no network."""
    with_wheels(Sandbox(toolbox.sdk.root), toolbox.cache, toolbox.sdk, wheels)
    if sysroot:
        fetch_sysroot(toolbox.cache, list(sysroot))


@contextmanager
def installed(
    toolbox: Toolbox, recipe: Recipe, format_name: str, artifacts: Sequence[Path], log: Path
) -> Iterator[Sandbox]:
    wheels = toolbox.wheels(runtime_requirements(recipe))
    mounts = [Mount(artifact, f"/artifacts/{artifact.name}") for artifact in artifacts]
    with throwaway_view(toolbox.cache, toolbox.sdk, log) as clean:
        view = with_wheels(clean, toolbox.cache, toolbox.sdk, wheels)
        FORMAT_BY_NAME[format_name].install(
            view.extended(*mounts), [each.inside for each in mounts]
        )
        yield view
