"""A spec file, with a cell's patches and settings written into it."""

import re
import shlex
from collections.abc import Mapping, Sequence

from hipship.formats.source_package import TOOLCHAIN, EmbeddedSettings, feature_variable, identifier
from hipship.project.version import is_of_release, to_distro

_TOOLCHAIN_SOURCE = 9000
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

_HEAD = """\
# Written by hipship, the settings of the build for ROCm {rocm}.
# For other architectures: rpmbuild --rebuild --define 'gpu_targets gfx90a;gfx1100'
%{{!?gpu_targets:%global gpu_targets {archs}}}
%global rocm_gpu_list_default "%{{gpu_targets}}"
"""

# Debian's rpm has none of Fedora's macros, and its loader and Python look in other folders. dwz
# can't read what clang writes, and many tools can't read rpm 6's own format.
_STAND_INS = """
%if %{exists:/etc/debian_version}
%global _lib lib/%{_arch}-linux-gnu
%global _libdir %{_prefix}/%{_lib}
%global python3_sitelib /usr/%{dirname:%{_lib}}/python3/dist-packages
%global python3_sitearch %{python3_sitelib}
%global _find_debuginfo_dwz_opts %{nil}
%global _rpmformat 4
%endif
%{!?python3:%global python3 %{_bindir}/python3}
%{!?autorelease:%global autorelease 1%{?dist}}
%{!?autochangelog:%global autochangelog %{nil}}
%if %{undefined cmake_build}
%global _vpath_srcdir .
%global _vpath_builddir %{_target_platform}
%define __cmake_builddir %{_vpath_builddir}
%define cmake %{?set_build_flags}; cmake -S %{_vpath_srcdir} -B %{_vpath_builddir} \
  -DCMAKE_INSTALL_PREFIX=%{_prefix} -DCMAKE_INSTALL_LIBDIR=%{_lib} \
  -DCMAKE_INSTALL_SO_NO_EXE=0 -DBUILD_SHARED_LIBS=ON -DCMAKE_VERBOSE_MAKEFILE=ON
%define cmake_build cmake --build %{_vpath_builddir} %{?_smp_mflags} --verbose
%define cmake_install DESTDIR=%{buildroot} cmake --install %{_vpath_builddir}
%define ctest ctest --test-dir %{_vpath_builddir} --output-on-failure %{?_smp_mflags}
%endif

# The project's own spec.
"""


def lacking(spec: str) -> str | None:
    """What hipship can't do without."""
    parts = {
        "a Source0 tag": any(not number.strip("0") for number, _ in _SOURCE.findall(spec)),
        "a Release tag": _RELEASE.search(spec),
        "a %prep section": _PREP.search(spec),
        "%autosetup": _SETUP.search(spec),
        "a %build section": _BUILD.search(spec),
    }
    return next((name for name, found in parts.items() if not found), None)


def patch_names(spec: str) -> list[str]:
    bodies = (_CONDITION.sub("", body) for body in _PATCH_LIST.findall(spec))
    lines = (line.strip() for body in bodies for line in body.splitlines())
    names = [*_PATCH.findall(spec), *(line for line in lines if line and line[0] != "#")]
    return list(map(_pattern_for, names))


def other_sources(spec: str) -> list[str]:
    """Patterns for the names of all but the tarball."""
    # rpm gives a tag with no number the next one.
    tags = enumerate(_SOURCE.findall(spec))
    patterns = (_pattern_for(url) for place, (number, url) in tags if int(number or place))
    return [pattern for pattern in patterns if pattern.strip(".")]


def _pattern_for(url: str) -> str:
    """For its file's name, in which a macro may stand for anything."""
    return re.sub(r"(%\{[^}]*\}|%\w+|\*)+", "*", url.rpartition("/")[2])


def asking_for_names(spec: str) -> str:
    """Parsing this one prints the tarball's path, and the folder that %prep expects in it."""

    def asking(setup: re.Match[str]) -> str:
        named = re.search(r"\s-\w*n\s*(\S+)", setup[1])
        top = named[1].strip("'\"") if named else "%{name}-%{version}"
        return f"%{{echo:hipship {top} %{{SOURCE0}} .}}\n{setup[0]}"

    # At each of them, since only rpm knows which branch of an %if counts.
    return _SETUP.sub(asking, spec)


def with_version(spec: str, version: str) -> str:
    """Give the main package this PEP 440 version, unless the spec has it in a form of its own."""
    section = _SECTION.search(spec)
    end = section.start() if section else len(spec)

    def tag(found: re.Match[str]) -> str:
        is_same = "%" not in found[2] and is_of_release(found[2], version)
        return found[0] if is_same else found[1] + to_distro(version)

    return _VERSION.sub(tag, spec[:end]) + spec[end:]


def for_cell(
    spec: str,
    rocm: str,
    patches: Sequence[str],
    features: Mapping[str, bool],
    settings: EmbeddedSettings,
) -> str:
    spec = _PATCH.sub("", _PATCH_LIST.sub(_conditions_alone, spec))
    spec = _RELEASE.sub(lambda tag: tag[1] + release_for(tag[2], rocm), spec)
    undeclared = ""
    for feature, enabled in features.items():
        name = identifier(feature)
        # The older form, which every rpm knows. It names the flag, and not the default.
        line = f"%bcond_{'without' if enabled else 'with'} {name}"
        spec, count = re.subn(rf"(?m)^[ \t]*%bcond(_with|_without)?[ \t]+{name}\b.*", line, spec)
        undeclared += "" if count else f"{line}\n"
    tags = [f"Source{_TOOLCHAIN_SOURCE}:     {TOOLCHAIN}"]
    tags += [f"{f'Patch{number}:':16}{name}" for number, name in enumerate(patches)]
    end = _end_of_preamble(spec)
    spec = spec[:end] + "\n".join([*tags, "", spec[end:]])
    spec = _BUILD.sub(lambda section: section[0] + _exports(features, settings), spec)
    return _HEAD.format(rocm=rocm, archs=settings.archs) + undeclared + _STAND_INS + spec


def _conditions_alone(patch_list: re.Match[str]) -> str:
    """They may open or close outside the list."""
    return "".join(line[0] for line in _CONDITION.finditer(patch_list[1]))


def _end_of_preamble(spec: str) -> int:
    """The last place for a tag of the main package that no %if hides."""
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
    """Add the ROCm suffix after the numbers and the dist tag, so `1.fix1` sorts above `1`."""
    if release.startswith("%autorelease"):
        release = f"%{{{release[1:]}}}"  # Or the suffix would be taken for an argument.
    numbered = _NUMBERS_AND_MACROS.match(release)
    end = numbered.end() if numbered else len(release)
    if not re.match(r"[._+~^]?[A-Za-z]", release[end:]):
        end = len(release)
    return f"{release[:end]}.rocm{rocm}{release[end:]}"


def _exports(features: Mapping[str, bool], settings: EmbeddedSettings) -> str:
    values = {
        "CMAKE_TOOLCHAIN_FILE": f'"%{{SOURCE{_TOOLCHAIN_SOURCE}}}"',
        "HIPSHIP_SOURCE": '"$PWD"',
        "GPU_TARGETS": '"%{gpu_targets}"',
        **{
            name: '"$GPU_TARGETS"' if mark == ";" else f'"$(echo "$GPU_TARGETS" | tr ";" {mark})"'
            for name, mark in settings.arch_variables.items()
        },
        **{
            name: '"$PWD"'.join(map(shlex.quote, text.replace("%", "%%").split(settings.source)))
            for name, text in settings.variables.items()
        },
        **{
            feature_variable(name): f'%[%{{with {identifier(name)}}} ? "ON" : "OFF"]'
            for name in features
        },
    }
    return "".join(f"export {name}={value}\n" for name, value in values.items())
