"""What every package format provides, and what it is given."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hipship.base.store import PinnedFile
from hipship.base.tree import Tree
from hipship.patches.patch import Patch
from hipship.recipe.loader import Recipe
from hipship.recipe.settings import BuildSettings
from hipship.recipe.version import is_read_by_build
from hipship.sdk.installed import Sdk
from hipship.sdk.lock import WheelSet
from hipship.sdk.sandbox import Sandbox
from hipship.sdk.toolbox import Toolbox

# Every build has the same paths, so ccache finds its results and no path of the host leaks in.
WORKSPACE = "/build"
SOURCE = f"{WORKSPACE}/source"


@dataclass(frozen=True)
class FormatNeeds:
    """What a format takes beside the source and the SDK."""

    packaging: Tree | None = None
    python: Sequence[str] = ()
    sysroot: bool = False


@dataclass(frozen=True)
class BuildInputs:
    """Needs, with each download pinned."""

    packaging: Tree | None
    wheels: WheelSet
    sysroot: list[PinnedFile]


@dataclass(frozen=True)
class BuildContext:
    toolbox: Toolbox
    inputs: BuildInputs
    features: Mapping[str, bool]
    definitions: Mapping[str, str]
    jobs: int
    # The host's side of WORKSPACE. Its `source` is patched already, but for APPLY_THEIR_PATCHES.
    workspace: Path
    sandbox: Sandbox
    recipe: Recipe
    settings: BuildSettings
    archs: Sequence[str]
    patches: Sequence[Patch]
    # The project's, where hipship has read it.
    version: str | None
    # The source's files that git does not track.
    untracked: Sequence[str]

    @property
    def imposed_version(self) -> str | None:
        """The version for a wheel whose back end can't find it, since the source has no .git."""
        package = self.recipe.config.package
        if package.version_from:
            is_own = is_read_by_build(package.version_from, self.recipe.project)
            return None if is_own else self.version
        return None if package.version else self.version

    @property
    def packaging_version(self) -> str | None:
        """The version that replaces the one in debian/changelog, the spec or the conanfile."""
        return self.version if self.recipe.config.package.version_from else None

    @property
    def project(self) -> str:
        """The project's folder in the sandbox."""
        return os.path.normpath(f"{SOURCE}/{self.recipe.config.package.subdirectory}")

    @property
    def project_on_host(self) -> Path:
        return self.workspace / "source" / self.recipe.config.package.subdirectory


class Format(Protocol):
    def needs(self, recipe: Recipe) -> FormatNeeds:
        """Raises BadInputError if the recipe lacks this format's files."""

    def sandbox(self, build: BuildContext) -> Sandbox:
        """The build's sandbox, with this format's tools and variables."""

    def build(self, build: BuildContext) -> list[Path]:
        """The artifacts, somewhere in the workspace. Source packages may be among them."""

    def source_package(self, build: BuildContext, patches: Sequence[Patch]) -> list[Path]:
        """The files of one that has these patches by name. Here `source` is not patched yet."""

    def install(self, view: Sandbox, artifacts: Sequence[str]) -> Mapping[str, str] | None:
        """Install with the tool that a user would take. Returns any variables that users set."""

    def installed_path(self, sdk: Sdk, member: str) -> str:
        """Where `install` puts a file of an artifact."""
