"""The interface of a package format, and the build context that it is given."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hipship.config.loader import Recipe
from hipship.config.overrides import BuildSettings
from hipship.patches.patch import Patch
from hipship.project.version import is_read_by_build
from hipship.runtime.base import Sandbox, Shell
from hipship.sdk.base import Sdk
from hipship.sdk.lock import WheelSet
from hipship.sdk.request import Toolbox
from hipship.util import progress
from hipship.util.downloads import PinnedFile
from hipship.util.errors import MachineError, StepFailedError
from hipship.util.settings import is_offline
from hipship.util.source_tree import Tree

# What every package format provides, and what it is given.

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


# Telling artifacts by their names.

CONAN_ARCHIVE = ".conan.tgz"

# These get the source unpatched, make a source package of it, and build that with their own tools.
APPLY_THEIR_PATCHES = ("deb", "rpm", "conan")

# The first ending that fits counts.
_FORMAT_OF_ENDING = {
    ".whl": "wheel",
    ".deb": "deb",
    ".src.rpm": None,
    ".rpm": "rpm",
    CONAN_ARCHIVE: "conan",
}

# The classifier of an sdist with untracked files. PyPI refuses any that starts with "Private".
UNPUBLISHED = "Private :: Has files that git does not track"


def format_of(file: Path) -> str | None:
    """The format that installs the file. None for the files of a source package, and any other."""
    return next((name for end, name in _FORMAT_OF_ENDING.items() if file.name.endswith(end)), None)


def package_of(file: Path) -> str:
    """The name of the package in a file that `format_of` knows."""
    if format_of(file) in ("rpm", "conan"):
        return file.name.rsplit("-", 2)[0]
    return file.name.split("-" if format_of(file) == "wheel" else "_")[0].lower()


# The packaging tools of an SDK. Debian's roots have them, but an image or a machine may not.


def require_programs(sdk: Sdk, *programs: str) -> None:
    if missing := [program for program in programs if not sdk.has(program)]:
        raise MachineError(
            f"SDK {sdk.name} lacks {', '.join(missing)}",
            "Run `hipship sdk lock --update`."
            if sdk.provider == "debian"
            else "Install it there, or build this format in another SDK.",
        )


def has_linter(sdk: Sdk, linter: str) -> bool:
    if not (found := sdk.has(linter)):
        progress.note(f"SDK {sdk.name} lacks {linter}: its packages are not linted")
    return found


# The recipe's own commands, and what a build that wants the network is told.

# From the resolver, the kernel, curl, wget, git, CMake, pip and cargo.
_NETWORK_FAILURE = re.compile(
    r"^.*(Could(n't| not) resolve (host|proxy)|[Tt]emporary failure (in name resolution|resolving)"
    r"|Name or service not known|unable to resolve host|Network is unreachable"
    r"|Connection refused|Could(n't| not) connect to server|Failed to establish a new connection"
    r"|could not find git for clone|Each download failed"
    r"|FETCHCONTENT_FULLY_DISCONNECTED is set).*$",
    re.MULTILINE,
)


def run_commands(shell: Shell, key: str, commands: Sequence[str]) -> None:
    for command in commands:
        first, *others = command.strip().splitlines() or [""]
        shell.check(f"{key} `{first}{' ...' * bool(others)}`", ["sh", "-ec", command])


@contextmanager
def explaining_network(build: BuildContext) -> Iterator[None]:
    try:
        yield
    except StepFailedError as error:
        log = error.log.read_text(errors="replace") if error.log else ""
        # The command that failed: an earlier one may have tried, and done without.
        attempt = _NETWORK_FAILURE.search(log.rpartition("\n$ ")[2])
        if build.sandbox.network or not attempt:
            raise
        allow = "set network = true under [build]"
        if build.settings.network and is_offline():
            allow = "run without --offline"
        if "find git" in attempt[0]:
            allow += ", and add git to build.packages"
        raise StepFailedError(
            f"the build tried to use the network, and has none: {attempt[0].strip()[:300]}\n"
            f"  {error.message}",
            "Put what it downloads in build.packages, build.requires or the source. "
            f"To allow downloads, which no lock pins, {allow}.",
            error.log,
        ) from error
