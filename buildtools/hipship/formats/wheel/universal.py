"""Merges the wheels of several SDKs into one universal wheel."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import zip_longest

from packaging.requirements import InvalidRequirement, Requirement

from hipship.config.wheels import Wheels
from hipship.formats.wheel import groups
from hipship.formats.wheel import groups as side_by_side
from hipship.formats.wheel.groups import cannot_move, dependants
from hipship.formats.wheel.wheel_file import WHEEL, WheelContents, WheelMember
from hipship.rocm.libraries import is_rocm_library
from hipship.util.errors import ProofError
from hipship.util.findings import Finding

# Which differences between the SDKs' copies of a file matter, and what PyPI would refuse.

# Whether a binary names these depends on its compiler, and every Linux has them.
_TOOLCHAINS_OWN = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so\.\d+")
_LIST_IT = "List such files in wheel.per-sdk, or in wheel.any-sdk if one copy serves all."
_LIST_CODE = "List it in wheel.per-sdk, which keeps each SDK's copy."
_CANNOT_MOVE = "Nothing would look for it in an SDK's folder. Make it the same in every SDK"
_LONGEST_SUMMARY = 512
_OTHER_INPUTS = {
    "sdk": "it was built with headers or static libraries that differ between the SDKs",
    "flags": "it was built with other definitions or flags",
    "sources": "it was built from other sources, or from generated files that differ",
}

# A hash for each kind of a binary's inputs.
BuiltFrom = Mapping[str, str]


def is_host_code(member: WheelMember) -> bool:
    return any(binary.kind in ("library", "executable", "object") for binary in member.binaries)


def difference(
    name: str, copies: Mapping[str, WheelMember | None], inputs: Mapping[str, BuiltFrom | None]
) -> Iterator[Finding]:
    """Both tables are by SDK, with the newest last."""
    if not (why := _why(name, copies, inputs)):
        return
    is_code = all(member and is_host_code(member) for member in copies.values())
    if not cannot_move(name):
        remedy = _LIST_CODE if is_code else _LIST_IT
    elif is_code:
        remedy = f"{_CANNOT_MOVE}, or move it into the package and list it in wheel.per-sdk."
    else:
        remedy = f"{_CANNOT_MOVE}, or list it in wheel.any-sdk if one copy serves all."
    yield Finding("wheels-differ", "error", f"{name} {why}", remedy)


def check_links(wheels: Sequence[WheelContents], per_sdk: Collection[str]) -> Iterator[Finding]:
    members = {name: member for wheel in wheels for name, member in wheel.members.items()}
    for name, needed in dependants(members, per_sdk):
        message = f"{name} is for every SDK, but links {needed.rpartition('/')[2]}, which is not"
        yield Finding("wheels-differ", "error", message, _LIST_CODE)


def _why(
    name: str, copies: Mapping[str, WheelMember | None], inputs: Mapping[str, BuiltFrom | None]
) -> str:
    """Why the last SDK's copy can't stand for the others. Empty if it can."""
    present = {sdk: member for sdk, member in copies.items() if member}
    if len(present) < len(copies):
        return f"is only in the wheel of SDK {', '.join(present)}"
    *others, (newest, kept) = present.items()
    for sdk, member in others:
        if member.identity == kept.identity:
            continue
        why = _how(name, member, kept)
        if not why and is_host_code(kept):
            why = _other_inputs(inputs[sdk], inputs[newest])
        if why:
            return f"differs between SDKs {sdk} and {newest}: {why}"
    return ""


def _other_inputs(old: BuiltFrom | None, new: BuiltFrom | None) -> str:
    """Two compilers never agree on bytes, so host code is compared by what it was built from."""
    if not old or not new:
        return "its host code may depend on the SDK, since the build did not record all its inputs"
    return next((text for kind, text in _OTHER_INPUTS.items() if old[kind] != new[kind]), "")


def _how(name: str, left: WheelMember, right: WheelMember) -> str:
    """The first difference that shows in the files themselves. For host code, to the loader."""
    if left.is_executable != right.is_executable:
        return "only one is executable"
    if left.archs or right.archs:
        return "it holds GPU code"
    old, new = left.linked, right.linked
    if not old or not new:
        is_static_library = is_host_code(left) and is_host_code(right)
        return "" if is_static_library else _first_other_line(name, left.read(), right.read())
    if linked := next(filter(is_rocm_library, old.needs + new.needs), None):
        return f"it links {linked}"
    if needs := [n for n in {*old.needs} ^ {*new.needs} if not _TOOLCHAINS_OWN.fullmatch(n)]:
        return f"only one links {min(needs)}"
    # Weak symbols come and go with a compiler's inlining.
    if exports := (old.exports ^ new.exports) - old.weak_exports - new.weak_exports:
        return f"only one exports {min(exports)}"
    if old.run_paths != new.run_paths:
        return "it looks for libraries in other folders"
    if old.soname != new.soname:
        return f"its soname is {old.soname} or {new.soname}"
    return ""


def _first_other_line(name: str, left: bytes, right: bytes) -> str:
    if b"\0" in left or b"\0" in right:
        return "it has other contents"
    for number, lines in enumerate(zip_longest(left.splitlines(True), right.splitlines(True)), 1):
        is_idle = name == WHEEL and all((line or b"").startswith(b"Generator:") for line in lines)
        if lines[0] != lines[1] and not is_idle:
            shown = (repr((line or b"").decode(errors="replace").strip()[:60]) for line in lines)
            return f"line {number} is {' or '.join(shown)}"
    return ""


def unfit_for_pypi(wheel: WheelContents) -> Iterator[Finding]:
    if re.search(r"[-.]linux_", wheel.tags):
        remedy = "Build it in SDKs whose wheels are manylinux."
        yield Finding("not-for-pypi", "error", f"PyPI takes no wheel for {wheel.tags}", remedy)
    for line in wheel.fields:
        key, _, value = (part.strip() for part in line.partition(":"))
        if key.lower() == "summary" and len(value) > _LONGEST_SUMMARY:
            message = f"PyPI takes no summary of more than {_LONGEST_SUMMARY} characters"
            yield Finding("not-for-pypi", "error", message, "Shorten the project's description.")
        if key.lower() == "requires-dist" and not _is_public(value):
            message = f"no package on PyPI can answer {field!r}"
            remedy = "Require it by a public version, with no URL."
            yield Finding("not-for-pypi", "error", message, remedy)


def _is_public(text: str) -> bool:
    try:
        wanted = Requirement(" ".join(text.split()))
    except InvalidRequirement:
        return False
    local = (each for each in wanted.specifier if "+" in each.version and each.operator != "!=")
    return not wanted.url and not any(local)


# Merging the wheels of several SDKs into one, or into one for each group of architectures.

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
