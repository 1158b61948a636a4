"""Writing a cell's settings into debian/."""

import re
from collections.abc import Collection
from pathlib import Path

from debian.deb822 import Deb822

from hipship.base.errors import BadInputError
from hipship.base.files import read_user_text
from hipship.formats.carried import TOOLCHAIN, carried, feature_variable
from hipship.formats.interface import SOURCE, BuildContext

_INCLUDE = "include debian/hipship.mk\n"
_MAKEFILE = """\
# Written by hipship: the settings of the build for ROCm {rocm}.
# For other architectures: GPU_TARGETS="gfx90a gfx1100" dpkg-buildpackage
hipship_archs := $(or $(GPU_TARGETS),$(ROCM_TARGET_ARCH_FIXED),{archs})
export ROCM_TARGET_ARCH_FIXED := $(strip $(subst ;, ,$(hipship_archs)))
export GPU_TARGETS := $(subst $() ,;,$(ROCM_TARGET_ARCH_FIXED))
export CMAKE_TOOLCHAIN_FILE ?= $(CURDIR)/debian/{toolchain}
export HIPSHIP_SOURCE := $(CURDIR)
hipship_comma := ,
"""
# A field that may name build profiles, with its continuation lines and the comments among them.
_RELATIONS = re.compile(
    r"^(Build-(?:Depends|Conflicts)[\w-]*:)(.*(?:(?:\n#.*)*\n[ \t]+\S.*)*)", re.M | re.I
)
_PROFILES = re.compile(r"^(Build-Profiles:)(.*(?:\n[ \t]+\S.*)*)\n?", re.M | re.I)
_PACKAGE = re.compile(r"^Package:\s*(\S+)", re.M | re.I)
_BETWEEN_STANZAS = re.compile(r"(?<=\n)[ \t]*\n")
_RESTRICTIONS = re.compile(r"(?:\s*<[^<>=()]+>)+\s*$")


def write_settings(debian: Path, build: BuildContext, source: str) -> None:
    profiles = {
        name: f"pkg.{source}.no{re.sub('[^a-z0-9]', '-', name.lower())}" for name in build.features
    }
    off = [profiles[name] for name, enabled in build.features.items() if not enabled]
    settings = carried(build)
    lines = [
        f"export {name} := $(subst ;,{separator.replace(',', '$(hipship_comma)')},$(GPU_TARGETS))"
        for name, separator in settings.arch_variables.items()
    ]
    lines += [
        f"export {name} {'+=' if name == 'DEB_BUILD_OPTIONS' else ':='} {_text(value)}"
        for name, value in settings.variables.items()
    ]
    if off:
        lines.append(f"export DEB_BUILD_PROFILES := $(sort $(DEB_BUILD_PROFILES) {' '.join(off)})")
    lines += [
        f"export {feature_variable(name)} := $(if $(filter {profile},$(DEB_BUILD_PROFILES)),OFF,ON)"
        for name, profile in profiles.items()
    ]
    head = _MAKEFILE.format(rocm=build.toolbox.sdk.rocm, archs=settings.archs, toolchain=TOOLCHAIN)
    first, _, rules = read_user_text(debian / "rules").replace(_INCLUDE, "").partition("\n")
    if not re.match(r"#!.*\bmake\b", first):
        raise BadInputError("debian/rules doesn't start with `#!/usr/bin/make -f`")
    control = read_user_text(debian / "control")
    files = {
        "hipship.mk": head + "".join(f"{line}\n" for line in lines),
        TOOLCHAIN: settings.toolchain,
        "rules": f"{first}\n{_INCLUDE}{rules}",
        "control": with_profiles_set(control, off),
    }
    for name, text in files.items():
        (debian / name).unlink(missing_ok=True)
        (debian / name).write_text(text, encoding="utf-8")
    (debian / "rules").chmod(0o755)
    tests = debian / "tests/control"
    dropped = set(_PACKAGE.findall(control)) - set(_PACKAGE.findall(files["control"]))
    if dropped and tests.is_file():
        kept = without_tests_of(read_user_text(tests), dropped)
        tests.unlink()
        # Even a file with no test makes dpkg-source announce a test suite.
        if re.search(r"^[^#\s]", kept, re.M):
            tests.write_text(kept, encoding="utf-8")


def _text(value: str) -> str:
    """As make must read it. An empty reference shields blanks and backslashes."""
    value = value.replace("$", "$$").replace("\\", "\\$()").replace("#", "\\#")
    value = value.replace(SOURCE, "$(CURDIR)")
    return f"$(){value}" if value[:1].isspace() else value


def with_profiles_set(control: str, profiles: Collection[str]) -> str:
    """debian/control as if these were always active. dpkg reads it before it runs the rules."""

    def relations(field: re.Match[str]) -> str:
        if not any(profile in field[2] for profile in profiles):
            return field[0]
        listed = re.sub(r"(?m)^#.*", "", field[2]).split(",")
        kept = (" | ".join(filter(None, map(relation, each.split("|")))) for each in listed)
        return field[1] + "".join(f"\n {each}," for each in kept if each)

    def relation(text: str) -> str:
        found = _RESTRICTIONS.search(text)
        left = _remaining(found[0], profiles) if found else ""
        return (
            "" if left is None else " ".join([*_RESTRICTIONS.sub("", text).split(), left]).strip()
        )

    stanzas = []
    for stanza in _BETWEEN_STANZAS.split(control):
        if field := _PROFILES.search(stanza):
            left = _remaining(field[2], profiles)
            if left is None:
                continue
            stanza = stanza.replace(field[0], left and f"{field[1]} {left}\n")
        stanzas.append(_RELATIONS.sub(relations, stanza))
    return "\n".join(stanzas)


def without_tests_of(tests: str, packages: Collection[str]) -> str:
    """debian/tests/control without the tests that can't be installed once these are gone."""

    def installable(stanza: str) -> bool:
        # Not PkgRelation, which warns of autopkgtest's `@`.
        choices = (
            re.findall(r"(?:^|\|)\s*([^\s|:(\[<]+)", relation)
            for relation in Deb822(stanza).get("Depends", "").split(",")
        )
        return not any(names and all(name in packages for name in names) for names in choices)

    return "\n".join(filter(installable, _BETWEEN_STANZAS.split(tests)))


def _remaining(formula: str, profiles: Collection[str]) -> str | None:
    """One <list> must hold, in all its terms. Empty if one always does, and None if none can."""
    lists = [
        [term for term in terms if term not in profiles]
        for terms in map(str.split, re.findall(r"<([^<>]*)>", formula))
        if not any(f"!{profile}" in terms for profile in profiles)
    ]
    if not lists:
        return None
    return " ".join(f"<{' '.join(terms)}>" for terms in lists) if all(lists) else ""
