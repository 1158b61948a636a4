"""Giving each build's copy of a file a folder of its own, so that all can be installed at once."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from hipship.formats.repack import WheelMember
from hipship.rocm import kfd
from hipship.rocm.architectures import known_archs, runs_on
from hipship.rocm.libraries import stem_of

# Gives the binary with another run path.
Relink = Callable[[bytes, Sequence[str]], bytes]

_CHOOSER = Path(__file__).with_name("chooser_module.py")
_NO_BUILDS = "_BUILDS: list[_Build] = []"
_KFD_IMPORT = "from hipship.rocm.kfd import find_amd_gpus, visible_gpus\n"


def path_within(name: str, directory: str) -> str:
    return posixpath.join(posixpath.dirname(name), directory, posixpath.basename(name))


def cannot_move(name: str) -> bool:
    """Python and installers look for these in one place only."""
    is_record = name.startswith(".dist-info/") and not name.startswith(".dist-info/sboms/")
    return is_record or name.startswith(".data/scripts/") or name.endswith((".py", ".pyi", ".pth"))


def relinked(
    member: WheelMember, directory: str, relink: Relink, *, moves: bool = True
) -> WheelMember:
    """It still finds its libraries, whether or not they, or it, moved one folder further down."""
    if not member.linked or not any("ORIGIN" in entry for entry in member.linked.run_paths):
        return member
    run_path = []
    for entry in member.linked.run_paths:
        same, is_relative = re.subn(r"^\$(ORIGIN|\{ORIGIN\})", "$ORIGIN" + "/.." * moves, entry)
        run_path += [f"{same}/{directory}", same] if is_relative else [entry]
    data = relink(member.read(), run_path)
    return replace(member, read=lambda: data)


def dependants(
    members: Mapping[str, WheelMember], of: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each other binary that links one of these, and the one that it links."""
    by_file_name = {posixpath.basename(name): name for name in of}
    for name, member in members.items():
        needs = member.linked.needs if member.linked and name not in of else ()
        if needed := next(filter(by_file_name.get, needs), None):
            yield name, by_file_name[needed]


def chooser_for(name: str, member: WheelMember) -> str | None:
    """The Python file that takes an extension module's place when that moves."""
    module = posixpath.basename(name).partition(".")[0]
    is_extension = member.linked and f"PyInit_{module}" in member.linked.exports
    return posixpath.join(posixpath.dirname(name), f"{module}.py") if is_extension else None


def is_chooser(name: str, member: WheelMember) -> bool:
    opening = _CHOOSER.read_bytes().partition(b"\n")[0]
    return name.endswith(".py") and member.read().startswith(opening)


def make_chooser(name: str, builds: Iterable[tuple[str, Mapping[str, WheelMember]]]) -> WheelMember:
    """`builds` has each ROCm version, with the files that belong to it or to one of its groups."""
    table = []
    for rocm, members in builds:
        needs = (name for each in members.values() if each.linked for name in each.linked.needs)
        runtime = next((soname for soname in needs if stem_of(soname) == "libamdhip64"), "")
        archs = {arch for member in members.values() for arch in member.archs}
        gpus = [gpu for gpu in known_archs() if any(runs_on(code, gpu) for code in archs)]
        table += [
            (posixpath.relpath(path, posixpath.dirname(name) or "."), rocm, runtime, gpus)
            for path, member in members.items()
            if _lies_below(chooser_for(path, member), name)
        ]
    rows = "".join(f"    _Build{row!r},\n" for row in sorted(table))
    text = _CHOOSER.read_text().replace(_NO_BUILDS, f"{_NO_BUILDS[:-1]}\n{rows}]")
    # The wheel's users have no hipship.
    text = text.replace(_KFD_IMPORT, Path(kfd.__file__).read_text())
    return WheelMember.of(text.encode())


def _lies_below(moved: str | None, chooser: str) -> bool:
    """By the folder of a group, of an SDK, or both."""
    directory, file = (re.escape(part) for part in posixpath.split(chooser))
    own_directories = r"(?:[^/]+/)?rocm[\d.]+/|[^/]+/"
    return bool(re.fullmatch(f"{directory}/?(?:{own_directories}){file}", moved or ""))
