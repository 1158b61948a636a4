"""Installs artifacts in a throw-away copy of an SDK, with the Python packages that they need."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipship.config.loader import Recipe
from hipship.config.overrides import BuildSettings
from hipship.formats.base import FormatNeeds, InstallContext, Installed, get_format
from hipship.project.python import requirements_of
from hipship.python_env.packages import wheels_for, with_wheels
from hipship.python_env.sysroot import fetch_sysroot
from hipship.registry import tools_for_tests
from hipship.sdk.base import Sdk
from hipship.sdk.lock import WheelRequest, WheelSet
from hipship.util.downloads import PinnedFile


def build_requirements(recipe: Recipe, needs: FormatNeeds, settings: BuildSettings) -> WheelRequest:
    """Return the Python packages that a cell's build needs."""
    return _request(recipe, [*needs.python, *settings.requires], settings)


def runtime_requirements(recipe: Recipe, settings: BuildSettings) -> WheelRequest:
    """Return the Python packages that the installed project and its tests need."""
    dependencies = requirements_of(recipe, "project", "dependencies")
    return _request(recipe, [*dependencies, *recipe.config.test.requires], settings)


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


def fetch_tools(sdk: Sdk, wheels: WheelSet, sysroot: Sequence[PinnedFile] = ()) -> None:
    """Download Python packages and the sysroot now, since a cluster's nodes may have no network."""
    with_wheels(sdk.runtime, sdk, wheels)
    if sysroot:
        fetch_sysroot(sdk.cache, list(sysroot))


@contextmanager
def installed(
    sdk: Sdk,
    recipe: Recipe,
    format_name: str,
    settings: BuildSettings,
    artifacts: Sequence[Path],
    log: Path,
) -> Iterator[Installed]:
    """Install artifacts in a throw-away runtime of an SDK, which lasts as long as the block."""
    package_format = get_format(format_name)
    sdk = sdk.with_tools(tools_for_tests(format_name))
    wheels = wheels_for(sdk, runtime_requirements(recipe, settings))
    with (
        replace(sdk.runtime, log=log).throwaway(sdk.cache) as clean,
        sdk.cache.scratch() as scratch,
    ):
        # In a sandbox this is not mounted, so that each test run has a layer of its own above it.
        directory = clean.mount(scratch, "/var/lib/hipship", writable=True).inside
        mounts = [clean.mount(file, f"/artifacts/{file.name}") for file in artifacts]
        runtime = tools = with_wheels(clean.extended(*mounts), sdk, wheels)
        if package_format.install_requires:
            needs = FormatNeeds(python=package_format.install_requires)
            installers = wheels_for(sdk, build_requirements(recipe, needs, settings))
            tools = with_wheels(clean.extended(*mounts), sdk, installers)
        files = [mount.inside for mount in mounts]
        result = package_format.install(
            InstallContext(sdk, runtime, tools, files, directory, wheels.python)
        )
        # Tests must use what was installed, and not the artifacts themselves.
        kept = tuple(mount for mount in result.runtime.mounts if mount not in mounts)
        yield replace(result, runtime=replace(result.runtime, mounts=kept))
