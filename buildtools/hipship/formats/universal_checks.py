"""Which differences between the SDKs' copies of a file matter, and what PyPI would refuse."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import zip_longest

from packaging.requirements import InvalidRequirement, Requirement

from hipship.base.findings import Finding
from hipship.formats.repack import WHEEL, WheelContents, WheelMember
from hipship.formats.side_by_side import cannot_move, dependants
from hipship.rocm.libraries import is_rocm_library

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
    for field in wheel.fields:
        key, _, value = (part.strip() for part in field.partition(":"))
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
