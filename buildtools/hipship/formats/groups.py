"""Splitting a wheel by groups of architectures, given one build of it for each group."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from packaging.utils import canonicalize_name

from hipship.base.errors import StepFailedError
from hipship.formats.repack import WHEEL, WheelContents, WheelMember
from hipship.formats.side_by_side import (
    Relink,
    cannot_move,
    chooser_for,
    dependants,
    make_chooser,
    path_within,
    relinked,
)
from hipship.recipe.wheels import ALL_GROUPS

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
