"""Artifacts, installed in a clean view of an SDK."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from hipship.base.store import PinnedFile
from hipship.formats import conan_install
from hipship.formats.interface import FormatNeeds
from hipship.formats.registry import FORMAT_BY_NAME
from hipship.formats.unpacked import path_in, with_artifacts
from hipship.matrix.requirements import build_requirements, runtime_requirements
from hipship.recipe.loader import Recipe
from hipship.recipe.settings import CellFacts
from hipship.sdk.installed import Sdk
from hipship.sdk.lock import WheelRequest, WheelSet
from hipship.sdk.machine import Machine
from hipship.sdk.native import Native
from hipship.sdk.overlay import throwaway_view
from hipship.sdk.sandbox import SYSTEM_PATH, Mount, Sandbox
from hipship.sdk.sysroot import fetch_sysroot
from hipship.sdk.toolbox import Toolbox
from hipship.sdk.wheelhouse import with_wheels

_SITE = "/opt/hipship/site"


def fetch_tools(toolbox: Toolbox, wheels: WheelSet, sysroot: Sequence[PinnedFile] = ()) -> None:
    """Ahead of a job, since a cluster's nodes may have no network."""
    with_wheels(Sandbox(toolbox.sdk.root), toolbox.cache, toolbox.sdk, wheels)
    if sysroot:
        fetch_sysroot(toolbox.cache, list(sysroot))


@contextmanager
def installed(
    toolbox: Toolbox, recipe: Recipe, facts: CellFacts, artifacts: Sequence[Path], log: Path
) -> Iterator[Sandbox]:
    if isinstance(machine := toolbox.sdk.root, Machine):
        with toolbox.cache.scratch() as scratch:
            yield _unpacked(machine, toolbox, recipe, facts, artifacts, scratch / "site", log)
        return
    wheels = toolbox.wheels(runtime_requirements(recipe, facts))
    mounts = [Mount(artifact, f"/artifacts/{artifact.name}") for artifact in artifacts]
    with throwaway_view(toolbox.cache, toolbox.sdk, log) as clean:
        view = with_wheels(clean, toolbox.cache, toolbox.sdk, wheels)
        if wheels.python:
            # That Python's own prefix is shared, and read-only.
            view = view.extended(env={"PIP_USER": "1", "PYTHONUSERBASE": "/usr/local"})
        installer = view
        if facts.format_name == "conan":
            conan = toolbox.wheels(_conan_requirements(recipe, facts))
            installer = with_wheels(clean, toolbox.cache, toolbox.sdk, conan)
        variables = FORMAT_BY_NAME[facts.format_name].install(
            installer.extended(*mounts), [each.inside for each in mounts]
        )
        earlier = {"PATH": SYSTEM_PATH, **view.env}
        yield view.extended(env=conan_install.in_front_of(variables or {}, earlier))


def _unpacked(
    machine: Machine,
    toolbox: Toolbox,
    recipe: Recipe,
    facts: CellFacts,
    artifacts: Sequence[Path],
    site: Path,
    log: Path,
) -> Sandbox:
    """A machine can't be thrown away, so they go to a folder."""

    def having(request: WheelRequest) -> Native:
        sandbox, wheels = Sandbox(machine, log=log), toolbox.wheels(request)
        native = machine.native_for(with_wheels(sandbox, toolbox.cache, toolbox.sdk, wheels))
        return replace(native, cwd=site.parent)

    native = having(runtime_requirements(recipe, facts))
    is_conan = facts.format_name == "conan"
    installer = having(_conan_requirements(recipe, facts)) if is_conan else native
    native = with_artifacts(native, installer, facts.format_name, artifacts, site)
    return Sandbox(replace(machine, native=native), (Mount(site, _SITE),), log=log)


def _conan_requirements(recipe: Recipe, facts: CellFacts) -> WheelRequest:
    return build_requirements(recipe, FormatNeeds(python=conan_install.REQUIRES), facts)


def installed_path(sdk: Sdk, facts: CellFacts, member: str) -> str:
    if sdk.provider == "local":
        return path_in(Path(_SITE), facts.format_name, member)
    path = FORMAT_BY_NAME[facts.format_name].installed_path(sdk, member)
    if python := facts.variant.axes.get("python"):
        own = f"/usr/local/lib/python{python}/site-packages"
        return path.replace(sdk.python_directories["platlib"], own, 1)
    return path
