"""Reads a spec file, and writes a cell's version, patches and settings into it."""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence

from hipship.formats.source_package import (
    TOOLCHAIN,
    EmbeddedSettings,
    feature_identifier,
    feature_variable,
)
from hipship.project.version import is_same_release, to_distro
from hipship.util.templates import render_template

# The script that gives rpm a vendor's package names.
GENERATOR = "hipship-dependencies"

_TOOLCHAIN_SOURCE, _GENERATOR_SOURCE = 9000, 9001
_SECTION = re.compile(r"^%(description|package|prep)\b", re.MULTILINE)
_SECTIONS = "description|package|sourcelist|patchlist|prep|conf|build|install|check|files|changelog"
_CONDITION = re.compile(r"^[ \t]*%(if\w*|elif\w*|else|endif)\b.*\n", re.MULTILINE)
_PATCH = re.compile(r"^(?:#.*\n)*Patch\d*[ \t]*:[ \t]*(\S+).*\n", re.MULTILINE | re.IGNORECASE)
_PATCH_LIST = re.compile(rf"^%patchlist[ \t]*\n((?:(?!%(?:{_SECTIONS})\b).*\n)*)", re.MULTILINE)
_SOURCE = re.compile(r"^Source(\d*)[ \t]*:[ \t]*(\S+)", re.MULTILINE | re.IGNORECASE)
_VERSION = re.compile(r"^(Version[ \t]*:[ \t]*)(.*\S)", re.MULTILINE | re.IGNORECASE)
_RELEASE = re.compile(r"^(Release[ \t]*:[ \t]*)(.*\S)", re.MULTILINE | re.IGNORECASE)
_NUMBERS_AND_MACROS = re.compile(r"(?:\.?(?:(?:fc|el|_)?\d+|%\w+|%\{(?:[^{}]|\{[^{}]*\})*\}))+")
_PREP = re.compile(r"^%prep\b.*\n", re.MULTILINE)
_SETUP = re.compile(r"^[ \t]*%(?:auto)?setup\b(.*)", re.MULTILINE)
_BUILD = re.compile(r"^%(conf|build)\b.*\n", re.MULTILINE)
_CHECK = re.compile(r"^%check\b", re.MULTILINE)
_DEPENDENCIES = re.compile(
    r"^([ \t]*(Build)?(?:Requires|Recommends|Suggests)(?:\(.*?\))?[ \t]*:[ \t]*)(.*)\n",
    re.MULTILINE | re.IGNORECASE,
)
_SECTION_START = re.compile(rf"^(?=%(?:{_SECTIONS})\b)", re.MULTILINE)
# A package's name, perhaps with a macro for its architecture, and with a version.
_REQUIREMENT = re.compile(
    r"(?<![^\s,])([\w.+-]+)(?:%\{\??_isa\})?(?:\s+[<>=]+\s*[^\s,]+)?(?![^\s,])"
)
_IN_PARENTHESES = re.compile(r"((?<![^\s,])\(.*\))")


def missing_part(spec: str) -> str | None:
    """Return the first tag or section that hipship needs and the spec lacks, if any."""
    parts = {
        "a Source0 tag": any(not number.strip("0") for number, _ in _SOURCE.findall(spec)),
        "a Release tag": _RELEASE.search(spec),
        "a %prep section": _PREP.search(spec),
        "%autosetup": _SETUP.search(spec),
        "a %build section": _BUILD.search(spec),
    }
    return next((name for name, found in parts.items() if not found), None)


def patch_names(spec: str) -> list[str]:
    """Return glob patterns for the names of the spec's patches, in any branch of an %if."""
    names = _PATCH.findall(spec)
    for body in _PATCH_LIST.findall(spec):
        lines = map(str.strip, _CONDITION.sub("", body).splitlines())
        names += [line for line in lines if line and not line.startswith("#")]
    return list(map(_pattern_for, names))


def other_sources(spec: str) -> list[str]:
    """Return glob patterns for the names of the spec's sources, except the tarball."""
    # rpm gives a tag with no number the next one.
    tags = enumerate(_SOURCE.findall(spec))
    patterns = (_pattern_for(url) for place, (number, url) in tags if int(number or place))
    return [pattern for pattern in patterns if pattern.strip(".")]


def _pattern_for(url: str) -> str:
    """Return a glob pattern for a URL's file name, in which a macro may stand for anything."""
    return re.sub(r"(%\{[^}]*\}|%\w+|\*)+", "*", url.rpartition("/")[2])


def echoing_tarball(spec: str) -> str:
    """Add %{echo} lines to a spec, so rpm prints Source0 and the directory that %setup enters."""

    def with_echo(setup: re.Match[str]) -> str:
        named = re.search(r"\s-\w*n\s*(\S+)", setup[1])
        top = named[1].strip("'\"") if named else "%{name}-%{version}"
        return f"%{{echo:hipship {top} %{{SOURCE0}} .}}\n{setup[0]}"

    # At every %setup, since only rpm knows which branch of an %if counts.
    return _SETUP.sub(with_echo, spec)


def with_version(spec: str, version: str) -> str:
    """Set a spec's Version tag from a PEP 440 version, unless it already means that release."""
    section = _SECTION.search(spec)
    end = section.start() if section else len(spec)

    def tag(found: re.Match[str]) -> str:
        is_same = "%" not in found[2] and is_same_release(found[2], version)
        return found[0] if is_same else found[1] + to_distro(version)

    return _VERSION.sub(tag, spec[:end]) + spec[end:]


def for_cell(
    spec: str,
    rocm: str,
    patches: Sequence[str],
    features: Mapping[str, bool],
    settings: EmbeddedSettings,
    *,
    build_requires: Sequence[str] = (),
    rhel_python: str = "",
) -> str:
    """Return the spec with a cell's patches in place of its own, and the cell's settings.

    With `rhel_python`, a version such as 3.12, the RPMs are for RHEL and a vendor's ROCm, and the
    source package must have the script GENERATOR.
    """
    spec = _PATCH.sub("", _PATCH_LIST.sub(_conditions_only, spec))
    spec = _RELEASE.sub(lambda tag: tag[1] + release_for(tag[2], rocm), spec)
    undeclared = []
    for feature, enabled in features.items():
        name = feature_identifier(feature)
        # Every rpm knows this form. It names the flag that changes the default.
        line = f"%bcond_{'without' if enabled else 'with'} {name}"
        spec, count = re.subn(rf"(?m)^[ \t]*%bcond(_with|_without)?[ \t]+{name}\b.*", line, spec)
        if not count:
            undeclared.append(line)
    tags = [f"Source{_TOOLCHAIN_SOURCE}:     {TOOLCHAIN}"]
    if rhel_python:
        tags.append(f"Source{_GENERATOR_SOURCE}:     {GENERATOR}")
    tags += [f"BuildRequires:  {requirement}" for requirement in build_requires]
    tags += [f"{f'Patch{number}:':16}{name}" for number, name in enumerate(patches)]
    end = _end_of_preamble(spec)
    spec = spec[:end] + "\n".join([*tags, "", spec[end:]])
    spec = _BUILD.sub(lambda section: section[0] + _exports(features, settings), spec)
    preamble = render_template(
        __package__,
        "preamble.jinja",
        rocm=rocm,
        archs=settings.archs,
        bconds=undeclared,
        rhel_python=rhel_python,
        generator=_GENERATOR_SOURCE,
        last_step="check" if _CHECK.search(spec) else "install",
    )
    return preamble + spec


def with_packages_renamed(spec: str, rename: Callable[[str, bool], list[str] | None]) -> str:
    """Return a spec with other names in its dependencies, except in those with `or`, `if` or such.

    `rename` gets a name and whether it is a build dependency, and returns its replacements, or
    None. Their version is dropped, since each provider numbers its packages in its own way.
    """

    def tag(found: re.Match[str]) -> str:
        def requirement(parts: re.Match[str]) -> str:
            names = rename(parts[1], bool(found[2]))
            return parts[0] if names is None else " ".join(names)

        pieces = _IN_PARENTHESES.split(found[3])
        pieces[::2] = [_REQUIREMENT.sub(requirement, piece) for piece in pieces[::2]]
        value = "".join(pieces)
        if value == found[3]:
            return found[0]
        value = value.strip(" \t,")
        return f"{found[1]}{value}\n" if value else ""

    preamble, *sections = _SECTION_START.split(spec)
    renamed = [_DEPENDENCIES.sub(tag, preamble)]
    for section in sections:
        has_tags = section.startswith("%package")
        renamed.append(_DEPENDENCIES.sub(tag, section) if has_tags else section)
    return "".join(renamed)


def _conditions_only(patch_list: re.Match[str]) -> str:
    """Return only the %if and %endif lines of a %patchlist, which may pair with lines outside."""
    return "".join(line[0] for line in _CONDITION.finditer(patch_list[1]))


def _end_of_preamble(spec: str) -> int:
    """Return the offset at which to add tags: the end of the spec's preamble, outside any %if."""
    section = _SECTION.search(spec)
    assert section
    opened = []
    for line in _CONDITION.finditer(spec, 0, section.start()):
        if line[1].startswith("if"):
            opened.append(line.start())
        elif line[1] == "endif":
            del opened[-1:]
    return opened[0] if opened else section.start()


def release_for(release: str, rocm: str) -> str:
    """Add .rocmX.Y to a Release after its numbers and dist tag, so `1.fix1` sorts above `1`."""
    if release.startswith("%autorelease"):
        release = f"%{{{release[1:]}}}"  # Or the suffix would be taken for an argument.
    numbered = _NUMBERS_AND_MACROS.match(release)
    end = numbered.end() if numbered else len(release)
    if not re.match(r"[._+~^]?[A-Za-z]", release[end:]):
        end = len(release)
    return f"{release[:end]}.rocm{rocm}{release[end:]}"


def _exports(features: Mapping[str, bool], settings: EmbeddedSettings) -> str:
    """Return the `export` lines that pass the cell's settings to a spec's %conf or %build."""
    values = {
        "CMAKE_TOOLCHAIN_FILE": f'"%{{SOURCE{_TOOLCHAIN_SOURCE}}}"',
        "HIPSHIP_SOURCE": '"$PWD"',
        "GPU_TARGETS": '"%{gpu_targets}"',
    }
    for name, separator in settings.arch_variables.items():
        translated = f'"$(echo "$GPU_TARGETS" | tr ";" {separator})"'
        values[name] = '"$GPU_TARGETS"' if separator == ";" else translated
    for name, text in settings.variables.items():
        pieces = text.replace("%", "%%").split(settings.source)
        values[name] = '"$PWD"'.join(map(shlex.quote, pieces))
    for name in features:
        switch = f"with_{feature_identifier(name)}"
        values[feature_variable(name)] = f"%{{?{switch}:ON}}%{{!?{switch}:OFF}}"
    return "".join(f"export {name}={value}\n" for name, value in values.items())
