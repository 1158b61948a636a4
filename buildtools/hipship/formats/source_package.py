"""What source packages of all formats share: staged patches, embedded settings and tarballs."""

import bz2
import fnmatch
import gzip
import lzma
import os
import re
import stat
import tarfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from hipship.compiler.environment import rocm_environment
from hipship.config.loader import Recipe
from hipship.formats.base import BuildContext
from hipship.patches.apply import apply_patches, push_all
from hipship.patches.findings import listed
from hipship.patches.patch import Patch
from hipship.patches.plain import plain_patch
from hipship.patches.series import patches_of
from hipship.patches.snapshot import STATE_DIRECTORIES, Changes, Snapshot, same
from hipship.runtime.base import Runtime
from hipship.sdk.base import ARCHITECTURE_VARIABLES
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.source_tree import Tree

# Tar archives whose bytes depend on their files alone.

_COMPRESSORS: dict[str, Callable[[BinaryIO], Any]] = {
    **dict.fromkeys((".gz", ".tgz"), lambda stream: gzip.GzipFile("", "wb", 6, stream, mtime=0)),
    ".xz": lambda stream: lzma.LZMAFile(stream, "wb"),  # noqa: SIM115
    ".bz2": lambda stream: bz2.BZ2File(stream, "wb"),
}


def write_tarball(archive: Path, top: str, files: Mapping[str, Path], epoch: int) -> Path:
    """Pack files and links in the folder `top`, one at a time, compressed as the name says."""
    if archive.suffix not in _COMPRESSORS:
        raise BadInputError(f"{archive.name}: hipship writes no such archive", "Name it .tar.gz.")
    with (
        archive.open("wb") as stream,
        _COMPRESSORS[archive.suffix](stream) as compressed,
        tarfile.open(fileobj=compressed, mode="w", format=tarfile.PAX_FORMAT) as tar,
    ):
        for name, path in sorted(files.items()):
            member, status = tarfile.TarInfo(f"{top}/{name}"), path.lstat()
            member.mtime = epoch
            if stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(member)
                continue
            member.mode = 0o755 if status.st_mode & stat.S_IXUSR else 0o644
            member.size = status.st_size
            with path.open("rb") as contents:
                tar.addfile(member, contents)
    return archive


# A cell's source and patches, for a tool that applies the patches itself.


@dataclass(frozen=True)
class StagedPatches:
    # The unpatched files, where they lie. They can be too large for memory.
    original: dict[str, Path]
    # In the form that every tool takes.
    patches: list[Patch]
    # What the series makes of the files that it touches.
    expected: Changes
    # The same files without the series.
    unpatched: Changes

    def flat_patches(self) -> dict[str, Patch]:
        """By names without folders, or characters that mean something in a spec."""
        named: dict[str, Patch] = {}
        for number, patch in enumerate(self.patches, start=1):
            name = re.sub(r"[^\w.+-]", "-", re.sub(r"\.(gz|xz|bz2)$", "", patch.name), flags=re.A)
            while name in named:
                name = f"{number}-{name}"
            named[name] = patch
        return named

    def require_applied(self, directory: Path, who: str, remedy: str, log: Path | None) -> None:
        """The packaging may edit a patched file further, but must not leave it as it was."""
        tree = Snapshot(directory)
        if missed := [
            name
            for name, entry in self.expected.items()
            if not same(tree.get(name), entry) and same(tree.get(name), self.unpatched[name])
        ]:
            raise StepFailedError(f"{who} left {listed(missed)} unpatched", remedy, log)


def stage(
    tree: Path, patches: Sequence[Patch], tool: str, leave_out: str | None = None
) -> StagedPatches:
    """Nothing is written. Changes to names that start with `leave_out` are only `expected`."""
    # Slow to import, and a cached run needs neither.

    pushes = push_all(patches, Snapshot(tree))
    if pushes and not pushes[-1].ok:
        apply_patches(patches, tree)  # Raises, with the hunk that does not fit.
    expected = (
        pushes[-1].after.differences(Snapshot(tree), pushes[-1].after.changes) if pushes else {}
    )
    original = {
        name: path
        for name, path in files_in(tree).items()
        if not (leave_out and name.startswith(leave_out))
    }
    plain = (plain_patch(each, tool, leave_out) for each in pushes)
    unpatched = {name: Snapshot(tree).get(name) for name in expected}
    return StagedPatches(original, [patch for patch in plain if patch], expected, unpatched)


def files_in(directory: Path) -> dict[str, Path]:
    """All of a build's own copy, from which what is no source has been left out already."""
    files = {}
    for parent, directories, names in os.walk(directory):
        if parent == str(directory):
            directories[:] = set(directories).difference(STATE_DIRECTORIES)
        for path in (Path(parent, name) for name in (*directories, *names)):
            if path.is_symlink() or path.is_file():
                files[str(path.relative_to(directory))] = path
    return files


def packaging_directories(recipe: Recipe) -> list[Path]:
    """Where to look for a format's files, in order."""
    return [recipe.directory, recipe.source]


def packaging_files(directory: Path, names: Iterable[str]) -> Tree:
    """Those of some files and folders that exist, as a tree."""
    tree = Tree(directory, {})
    for name in sorted(set(names)):
        if (directory / name).exists():
            tree = tree.plus(name, directory / name)
    return tree


def copy_packaging(packaging: Tree, target: Path) -> None:
    if packaging.copy_to(target).digest != packaging.digest:
        raise StepFailedError(f"{packaging.directory} was edited during the run", "Run again.")


def require_one_series(file: Path, names: Collection[str], recipe: Recipe) -> None:
    """hipship replaces the list of patches, which must lose none. Names may be patterns."""
    known = {Path(patch.name).name for patch in patches_of(recipe)} if names else set()
    if unknown := [name for name in names if not fnmatch.filter(known, Path(name).name)]:
        raise BadInputError(
            f"{file} lists {listed(unknown)}, which the recipe's series lacks",
            "Add it to the series that package.patches names: that one feeds every format.",
        )


# A cell's settings, in the form in which a source package carries them.
#
# They are variables, and a toolchain file, which any CMake reads whatever the packaging passes. The
# file takes architectures and features from the variables, so that a rebuild can choose others.

TOOLCHAIN = "hipship.cmake"

# These say how this machine builds, and not what is built.
_OF_THIS_RUN = re.compile(
    r"CCACHE_\w+|CMAKE_\w+_COMPILER_LAUNCHER|CMAKE_BUILD_PARALLEL_LEVEL|MAX_JOBS|SOURCE_DATE_EPOCH"
)


@dataclass(frozen=True)
class EmbeddedSettings:
    # With semicolons between them.
    archs: str
    # Those that must list the same as GPU_TARGETS, each with its separator.
    arch_variables: dict[str, str]
    # A path in these may start with `source`, for which the packaging has a name of its own.
    variables: dict[str, str]
    toolchain: str
    # The source's path in this build.
    source: str


def carried(build: BuildContext) -> EmbeddedSettings:
    archs = ";".join(build.archs)
    # No distro's tools have flags for HIP, which would leave kernels at -O0.
    wanted = {"HIPFLAGS": "-O2", **build.runtime.env}
    variables = {
        name: value
        for name, value in wanted.items()
        if not _OF_THIS_RUN.fullmatch(name) and name not in ("CMAKE_ARGS", "GPU_TARGETS")
    }
    for name, value in variables.items():
        if re.search(r"[\n\r]", value):
            raise BadInputError(f"{name} has a line break, which no source package can carry")
    separators = ARCHITECTURE_VARIABLES
    following = {
        name: separators.get(name, ";")
        for name, value in variables.items()
        if value == separators.get(name, ";").join(build.archs)
    }
    fixed = {name: value for name, value in variables.items() if name not in following}
    return EmbeddedSettings(
        archs, following, fixed, _toolchain(build, archs), build.inside("source")
    )


def without_settings(runtime: Runtime) -> Runtime:
    """A build that works here works from the source package alone."""
    kept = {name: value for name, value in runtime.env.items() if _OF_THIS_RUN.fullmatch(name)}
    return replace(runtime, env=kept)


def identifier(feature: str) -> str:
    """The name of a feature's %bcond or Conan option."""
    return re.sub(r"\W", "_", feature)


def feature_variable(feature: str) -> str:
    return f"HIPSHIP_FEATURE_{identifier(feature).upper()}"


def _toolchain(build: BuildContext, archs: str) -> str:
    features = {build.recipe.config.features[name].option: name for name in build.features}
    lines = ["# Written by hipship: defaults for CMake. The packaging's own -D flags go first."]
    for name, value in build.definitions.items():
        text = '"' + re.sub(r'([\\"$])', r"\\\1", value) + '"'
        text = text.replace(build.inside("source"), "$ENV{HIPSHIP_SOURCE}")
        if name in features:
            text = f'"$ENV{{{feature_variable(features[name])}}}"'
        elif value == archs:
            text = '"$ENV{GPU_TARGETS}"'
        line = f'set({name} {text} CACHE STRING "")'
        if re.fullmatch(r"CMAKE_\w+_COMPILER\w*", name) and value.startswith("/"):
            # Another distro, or a later release of this one, has its compiler elsewhere.
            line = f"if(EXISTS {text})\n  {line}\nendif()"
        lines.append(line)
    places = rocm_environment(build.sdk)
    lines.append(f'if(EXISTS "{places["HIP_DEVICE_LIB_PATH"]}")')
    unset = (name for name in places if name not in build.settings.environment)
    lines += [*(f'  set(ENV{{{name}}} "{places[name]}")' for name in unset), "endif()"]
    return "".join(f"{line}\n" for line in lines)
