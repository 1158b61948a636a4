"""Installs artifacts in a throw-away copy of an SDK, with the Python packages that they need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipship.config.loader import Recipe
from hipship.config.overrides import BuildSettings, CellFacts, settings_for
from hipship.formats.base import FormatNeeds
from hipship.formats.conan import build as conan_install
from hipship.formats.rest import FORMAT_BY_NAME, path_in, with_artifacts
from hipship.project.python import requirements_of
from hipship.python_env.packages import with_wheels
from hipship.python_env.sysroot import fetch_sysroot
from hipship.runtime.base import SYSTEM_PATH, Mount, Sandbox
from hipship.runtime.bubblewrap import throwaway_view
from hipship.runtime.host import Machine, Native
from hipship.sdk.base import Sdk
from hipship.sdk.lock import WheelRequest, WheelSet
from hipship.sdk.request import Toolbox
from hipship.util.downloads import PinnedFile

# The Python packages that a cell takes, for its build and for its tests.


def build_requirements(recipe: Recipe, needs: FormatNeeds, facts: CellFacts) -> WheelRequest:
    settings = settings_for(recipe.config, facts)
    return _request(recipe, [*needs.python, *settings.requires], settings)


def runtime_requirements(recipe: Recipe, facts: CellFacts) -> WheelRequest:
    """What the project and its tests need."""
    own = requirements_of(recipe, "project", "dependencies")
    requires = [*own, *recipe.config.test.requires]
    return _request(recipe, requires, settings_for(recipe.config, facts))


def _request(recipe: Recipe, requires: Sequence[str], settings: BuildSettings) -> WheelRequest:
    requires = sorted({*requires, *settings.pins})
    names = {canonicalize_name(Requirement(text).name) for text in requires}
    indexes = {name: url for name, url in sorted(settings.indexes.items()) if name in names}
    others = {name: url for name, url in sorted(settings.indexes.items()) if name not in names}
    return WheelRequest(
        requires=requires,
        python=settings.python,
        indexes=indexes,
        indexes_of_others=others,
        is_python_extra=settings.python not in (None, *recipe.config.matrix.python),
    )


# Artifacts, installed in a clean view of an SDK.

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
