"""Merging the wheels of several SDKs into one, or into one for each group of architectures."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from hipship.base.errors import ProofError
from hipship.base.findings import Finding
from hipship.formats import groups, side_by_side
from hipship.formats.repack import WheelContents, WheelMember
from hipship.formats.universal_checks import (
    BuiltFrom,
    check_links,
    difference,
    is_host_code,
    unfit_for_pypi,
)
from hipship.recipe.wheels import Wheels

# auditwheel says there which of the SDK's packages it bundled.
_ALWAYS_PER_SDK = ".dist-info/sboms"


@dataclass
class SdkWheels:
    """What one SDK's wheel cell brings."""

    sdk: str
    rocm: str
    # The main wheel, and then those of `groups`.
    wheels: Sequence[WheelContents]
    groups: Sequence[str]
    # By member, for the binaries of which the build recorded it.
    host_inputs: Mapping[str, BuiltFrom]
    relink: side_by_side.Relink
    # Filled by the merge: by wheel, the members that are for this SDK alone.
    own: dict[str, dict[str, WheelMember]] = field(default_factory=dict)


def merge(shares: Sequence[SdkWheels], rules: Wheels) -> list[WheelContents]:
    """`shares` has the newest SDK last. Raises ProofError, with every difference that matters."""
    findings = list(_check_names(shares)) or list(_check_patterns(shares, rules))
    if findings:
        raise ProofError(findings, None)
    by_name: dict[str, list[tuple[SdkWheels, WheelContents]]] = {}
    choosers: set[str] = set()
    for share in shares:
        main, *others = share.wheels
        for wheel in (groups.without_extras(main, share.groups), *others):
            shared = _set_apart(share, _without_local(wheel), rules, choosers)
            by_name.setdefault(wheel.name, []).append((share, shared))
    merged = [_merge_one(copies, rules, findings) for copies in by_name.values()]
    own = {name for share in shares for files in share.own.values() for name in files}
    findings += check_links(merged, own)
    builds = [
        (share.rocm, {**wheel.members, **share.own[name]})
        for name, copies in by_name.items()
        for share, wheel in copies
    ]
    written = {name: side_by_side.make_chooser(name, builds) for name in choosers}
    # An extension module hid any Python module of its name.
    main = replace(merged[0], members={**merged[0].members, **written})
    merged[0] = groups.with_extras(main, {group for share in shares for group in share.groups})
    if findings := findings + [each for wheel in merged for each in unfit_for_pypi(wheel)]:
        raise ProofError(findings, None)
    return merged


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, each) or fnmatchcase(name, f"{each}/*") for each in patterns)


def _check_names(shares: Sequence[SdkWheels]) -> Iterator[Finding]:
    mains = {share.sdk: _without_local(share.wheels[0]) for share in shares}
    names = {sdk: f"{each.name}-{each.version}-{each.tags}" for sdk, each in mains.items()}
    if len(set(names.values())) > 1:
        listed = ", ".join(f"SDK {sdk} makes {name}" for sdk, name in names.items())
        remedy = "Give all one version and platform, and one Python: abi3, or matrix.python."
        yield Finding("wheel-names-differ", "error", listed, remedy)


def _check_patterns(shares: Sequence[SdkWheels], rules: Wheels) -> Iterator[Finding]:
    """One that is idle may be for a feature that is off, so only a list that is idle is wrong."""
    names = [_as_built(n, share, w) for share in shares for w in share.wheels for n in w.members]
    if rules.per_sdk and not any(_matches(name, rules.per_sdk) for name in names):
        message = f"wheel.per-sdk matches no file: {', '.join(rules.per_sdk)}"
        remedy = f"Write paths as they are in the wheel, such as {names[0]}."
        yield Finding("pattern-unused", "error", message, remedy)


def _without_local(wheel: WheelContents) -> WheelContents:
    public = wheel.version.partition("+")[0]
    own_version = re.compile(rf"(?<=[ =]){re.escape(wheel.version)}$")
    fields = (own_version.sub(public, each) for each in wheel.fields)
    return replace(wheel, version=public).with_fields(fields)


def _set_apart(
    share: SdkWheels, wheel: WheelContents, rules: Wheels, choosers: set[str]
) -> WheelContents:
    """Takes the SDK's own files out. Those whose path lacks the ROCm version get a folder."""
    own, shared, directory = share.own.setdefault(wheel.name, {}), {}, f"rocm{share.rocm}"
    # Never the digits alone: x86_64 and lib64 don't mean ROCm 6.4.
    marked, exact = share.rocm.replace(".", "[._-]?"), re.escape(share.rocm)
    version = re.compile(rf"(?i)rocm[._-]?{marked}(?!\d)|/{exact}/")
    is_group = wheel.name != share.wheels[0].name
    staying = {}
    for name, member in wheel.members.items():
        if side_by_side.is_chooser(name, member):
            choosers.add(name)
        elif not _matches(_as_built(name, share, wheel), [*rules.per_sdk, _ALWAYS_PER_SDK]):
            shared[name] = member
        elif version.search(name):
            staying[name] = member
        elif side_by_side.cannot_move(name):
            shared[name] = member
        else:
            moved = side_by_side.relinked(member, directory, share.relink)
            own[side_by_side.path_within(name, directory)] = moved
            if not is_group and (chooser := side_by_side.chooser_for(name, member)):
                choosers.add(chooser)
    linking = dict(side_by_side.dependants(staying, own))
    for name, member in staying.items():
        if name in linking:
            member = side_by_side.relinked(member, directory, share.relink, moves=False)
        own[name] = member
    return replace(wheel, members=shared)


def _as_built(name: str, share: SdkWheels, wheel: WheelContents) -> str:
    """A pattern names a file where the build put it, whichever group's folder it is in now."""
    *directories, file = name.split("/")
    is_moved = wheel.name != share.wheels[0].name and "".join(directories[-1:]) in share.groups
    return "/".join([*directories[:-1], file]) if is_moved else name


def _merge_one(
    copies: Sequence[tuple[SdkWheels, WheelContents]], rules: Wheels, findings: list[Finding]
) -> WheelContents:
    newest = copies[-1][1]
    members = {name: member for _, wheel in copies for name, member in wheel.members.items()}
    for name in sorted(members):
        by_sdk = {share.sdk: wheel.members.get(name) for share, wheel in copies}
        if _matches(_as_built(name, *copies[-1]), rules.any_sdk):
            # The recipe can vouch for data, and for a file that some SDKs lack, but not for code.
            by_sdk = {sdk: each for sdk, each in by_sdk.items() if each and is_host_code(each)}
        inputs = {share.sdk: share.host_inputs.get(name) for share, _ in copies}
        findings += difference(name, by_sdk, inputs) if by_sdk else ()
    for share, _ in copies:
        for name, member in share.own[newest.name].items():
            if members.setdefault(name, member).identity != member.identity:
                message = f"SDK {share.sdk} and another both have a file for {name}"
                remedy = "Merge one SDK for each ROCm version: choose them with --rocm."
                findings.append(Finding("wheels-collide", "error", message, remedy))
    return replace(newest, members=members)
