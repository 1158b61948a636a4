"""Splits a wheel by groups of architectures, so that all of them can be installed side by side."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from hipship.config.wheels import ALL_GROUPS
from hipship.formats.wheel.wheel_file import WHEEL, WheelContents, WheelMember
from hipship.rocm import kfd
from hipship.rocm.architectures import known_archs, runs_on
from hipship.rocm.libraries import stem_of
from hipship.util.errors import StepFailedError

# Giving each build's copy of a file a folder of its own, so that all can be installed at once.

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


# Splitting a wheel by groups of architectures, given one build of it for each group.

_INHERITED = ("Metadata-Version", "Version", "Requires-Python", "License", "Author", "Project-URL")


def split(builds: Mapping[str, WheelContents], rocm: str, relink: Relink) -> list[WheelContents]:
    """The main wheel, with what is the same in every build, and then each group's."""
    first = next(iter(builds.values()))
    own = _not_shared(builds)
    shared = {name: member for name, member in first.members.items() if name not in own}
    by_group = {
        group: {
            path_within(name, group): relinked(member, group, relink)
            for name, member in build.members.items()
            if name in own
        }
        for group, build in builds.items()
    }
    for name in (name for members in by_group.values() for name in members if name in shared):
        raise StepFailedError(f"a group's copy can't go to {name}", "Give the group another name.")
    moved = ((n, m) for build in builds.values() for n, m in build.members.items() if n in own)
    # An extension module hid any Python module of its name.
    for chooser in filter(None, {chooser_for(name, member) for name, member in moved}):
        shared[chooser] = make_chooser(chooser, ((rocm, m) for m in by_group.values()))
    main = with_extras(replace(first, members=shared), builds)
    return [main, *(_group_wheel(main, group, members) for group, members in by_group.items())]


def wheel_name(main: str, group: str) -> str:
    return f"{main}_{group.replace('-', '_')}"


def with_extras(main: WheelContents, groups: Collection[str]) -> WheelContents:
    fields = main.fields
    for extra in [*sorted(groups), ALL_GROUPS] if groups else ():
        fields.append(f"Provides-Extra: {extra}")
        fields += [
            f'{_pin(wheel_name(main.name, group), main.version)}; extra == "{extra}"'
            for group in sorted(groups)
            if extra in (group, ALL_GROUPS)
        ]
    return main.with_fields(dict.fromkeys(fields))


def without_extras(main: WheelContents, groups: Collection[str]) -> WheelContents:
    pins = {_pin(wheel_name(main.name, group), main.version) for group in groups}
    extras = {f"Provides-Extra: {extra}" for extra in (*groups, ALL_GROUPS) if groups}
    return main.with_fields(f for f in main.fields if f.partition(";")[0] not in pins | extras)


def _pin(name: str, version: str) -> str:
    return f"Requires-Dist: {canonicalize_name(name)}=={version}"


def _not_shared(builds: Mapping[str, WheelContents]) -> set[str]:
    """Files with GPU code, files that differ, and the binaries that link any of those."""
    own = set()
    for name in {name for build in builds.values() for name in build.members}:
        copies = [build.members.get(name) for build in builds.values()]
        differ = len({copy and copy.identity for copy in copies}) > 1
        if differ or any(copy.archs for copy in copies if copy):
            own.add(name)
    for build in builds.values():
        while linking := [name for name, _ in dependants(build.members, own)]:
            own.update(linking)
    for name in sorted(own):
        if cannot_move(name) or name.startswith(".dist-info/"):
            raise StepFailedError(
                f"{name} depends on the architectures, so the wheel can't be split",
                "Keep what depends on them in libraries or data files, or drop wheel.groups.",
            )
    return own


def _group_wheel(
    main: WheelContents, group: str, members: Mapping[str, WheelMember]
) -> WheelContents:
    name, project = wheel_name(main.name, group), canonicalize_name(main.name)
    records = {
        path: member
        for path, member in main.members.items()
        if path == WHEEL or path.startswith((".dist-info/licenses/", ".dist-info/LICEN"))
    }
    kind, *inherited = (field for field in main.fields if field.startswith(_INHERITED))
    summary = f"The GPU code of {project} for the group {group}"
    fields = [kind, f"Name: {canonicalize_name(name)}", *inherited, f"Summary: {summary}"]
    fields += [_pin(main.name, main.version), "Description-Content-Type: text/plain"]
    wheel = replace(main, name=name, members={**members, **records})
    return wheel.with_fields(fields, f"{summary}. Install it as {project}[{group}].\n")
