"""Builds Debian source and binary packages from the recipe's debian/, and runs lintian."""

import os
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from debian.deb822 import Deb822

from hipship.config.loader import Recipe
from hipship.formats.base import (
    BuildContext,
    Format,
    FormatNeeds,
    InstallContext,
    Installed,
    has_linter,
    require_programs,
    with_prefix,
)
from hipship.formats.source_package import (
    TOOLCHAIN,
    StagedPatches,
    carried,
    copy_packaging,
    feature_variable,
    stage,
    without_settings,
    write_tarball,
)
from hipship.patches.findings import listed
from hipship.patches.patch import packed
from hipship.patches.snapshot import FileEntry, Snapshot
from hipship.patches.transaction import write_changes
from hipship.project.version import is_of_release, to_distro, upstream_part
from hipship.runtime.base import Runtime
from hipship.util.errors import BadInputError, StepFailedError
from hipship.util.files import read_user_text
from hipship.util.source_tree import scan_tree

# Writing a cell's settings into debian/.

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
        f"export {name} {'+=' if name == 'DEB_BUILD_OPTIONS' else ':='} "
        f"{_text(value, settings.source)}"
        for name, value in settings.variables.items()
    ]
    if off:
        lines.append(f"export DEB_BUILD_PROFILES := $(sort $(DEB_BUILD_PROFILES) {' '.join(off)})")
    lines += [
        f"export {feature_variable(name)} := $(if $(filter {profile},$(DEB_BUILD_PROFILES)),OFF,ON)"
        for name, profile in profiles.items()
    ]
    head = _MAKEFILE.format(rocm=build.sdk.rocm, archs=settings.archs, toolchain=TOOLCHAIN)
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


def _text(value: str, source: str) -> str:
    """As make must read it. An empty reference shields blanks and backslashes."""
    value = value.replace("$", "$$").replace("\\", "\\$()").replace("#", "\\#")
    value = value.replace(source, "$(CURDIR)")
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


# Debian source packages.


def make_dsc(
    build: BuildContext, runtime: Runtime, staged: StagedPatches, package: str, version: str
) -> list[Path]:
    """Leaves the source patched. dpkg-source does that itself, and must get what we get."""
    workspace = build.workspace
    tree, is_native = workspace / "source", "-" not in version
    expected = {name: new for name, new in staged.expected.items() if name[:7] != "debian/"}
    for earlier in ("debian/patches", ".pc"):
        shutil.rmtree(tree / earlier, ignore_errors=True)
    if is_native:
        write_changes(tree, expected)
    else:
        files = {
            patch.name: FileEntry(packed(patch.name, patch.contents)) for patch in staged.patches
        }
        series = FileEntry(os.fsencode("".join(f"{name}\n" for name in files)))
        write_changes(tree / "debian/patches", files and files | {"series": series})
        upstream = upstream_part(version)
        write_tarball(
            workspace / f"{package}_{upstream}.orig.tar.gz",
            f"{package}-{upstream}",
            staged.original,
            build.epoch,
        )
    layout = "3.0 (native)" if is_native else "3.0 (quilt)"
    write_changes(tree, {"debian/source/format": FileEntry(f"{layout}\n".encode())})
    # hipship wrote these files, with the user's umask.
    runtime.check("chmod", ["chmod", "-R", "u=rwX,go=rX", build.inside(tree)])
    # Any pattern replaces the usual ones, which would drop a *.a or *.so that the build needs.
    options = ["--tar-ignore=.git"] if is_native else ["--no-unapply-patches"]
    runtime.extended(cwd=build.inside()).check(
        "dpkg-source", ["dpkg-source", *options, "-b", "source"]
    )
    if other := Snapshot(tree).differences(Snapshot(tree, expected), expected):
        raise StepFailedError(
            f"dpkg-source makes something else of {listed(other)} than the other formats get",
            "It removes a file that a patch leaves empty: give that file a line.",
            runtime.log,
        )
    return sorted(workspace.glob(f"{package}_*"))


# Debian packages, built by dpkg-buildpackage from the recipe's debian/ and checked by lintian.

_CHANGELOG_HEAD = re.compile(r"\s*(?P<source>[a-z0-9][a-z0-9.+-]+) \((?P<version>[^()\s]+)\)")


class Deb(Format):
    suffixes = (".deb",)
    applies_patches = True
    ships_source = True
    lints_patches_as_debian = True

    def needs(self, recipe: Recipe) -> FormatNeeds:
        for directory in (recipe.directory / "debian", recipe.source / "debian"):
            if directory.is_dir():
                _read_changelog(directory)
                _require_one_series(directory, recipe)
                # A debian/ that is the source's own comes with it, and patches may change it.
                is_own = directory.resolve() == recipe.source / "debian"
                return FormatNeeds(packaging=None if is_own else scan_tree(directory))
        raise BadInputError(
            f"the deb format needs Debian packaging in {recipe.directory / 'debian'}",
            "Add that folder, or build another format.",
        )

    def runtime(self, build: BuildContext) -> Runtime:
        options = f"parallel={build.jobs} noautodbgsym"
        return without_settings(build.runtime).extended(env={"DEB_BUILD_OPTIONS": options})

    def source_package(self, build: BuildContext) -> list[Path]:

        require_programs(build.sdk, "dpkg-source", "dpkg-buildpackage")
        tree = build.workspace / "source"
        debian = tree / "debian"
        # debian/ is packed as the patches leave it, so they must not change it a second time.
        staged = stage(tree, build.patches, "dpkg-source", leave_out="debian/")
        write_changes(tree, {n: new for n, new in staged.expected.items() if n[:7] == "debian/"})
        if build.inputs.packaging:
            shutil.rmtree(debian, ignore_errors=True)
            copy_packaging(build.inputs.packaging, debian)
        # A stamp from a build by hand would skip this one.
        for leftover in ("debhelper-build-stamp", "files"):
            (debian / leftover).unlink(missing_ok=True)
        shutil.rmtree(debian / ".debhelper", ignore_errors=True)
        head = _read_changelog(debian)
        version = head["version"]
        if build.packaging_version:
            version = _following(version, build.packaging_version)
        version = version_for(version, build.sdk.rocm)
        start, end = head.span("version")
        changelog = head.string[:start] + version + head.string[end:]
        (debian / "changelog").write_text(changelog, encoding="utf-8")
        write_settings(debian, build, head["source"])
        return make_dsc(build, self.runtime(build), staged, head["source"], version)

    def build(self, build: BuildContext) -> list[Path]:
        sources, runtime = self.source_package(build), self.runtime(build)
        runtime.check(
            "the build", ["dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean"]
        )
        debs = sorted(build.workspace.glob("*.deb"))
        inside = [build.inside(deb) for deb in debs]
        lintian = ["lintian", "--allow-root", "--fail-on=error", f"--jobs={build.jobs}"]
        if has_linter(build.sdk, "lintian"):
            runtime.check("lintian", [*lintian, *inside])
        return [*debs, *sources]

    def install(self, target: InstallContext) -> Installed:
        runtime, root = target.runtime, target.directory
        if runtime.is_sandbox:
            runtime.check(
                "dpkg --install",
                ["dpkg", "--install", "--force-unsafe-io", *target.artifacts],
                remedy="Tests have no network: name what the packages depend on in build.packages.",
            )
            return Installed(runtime, lambda member: f"/{member}")
        for deb in target.artifacts:
            runtime.check("dpkg-deb --extract", ["dpkg-deb", "--extract", deb, root])
        return Installed(with_prefix(runtime, Path(root, "usr")), lambda member: f"{root}/{member}")

    def package_name(self, file: Path) -> str:
        return file.name.split("_")[0].lower()


def version_for(version: str, rocm: str) -> str:
    """Add the ROCm suffix so that versions keep their order.

    It follows the revision's number, or a native package's, and precedes what a derivative has
    appended: 1.0-1ubuntu1 becomes 1.0-1+rocm7.2ubuntu1. At the end it would sort above `ubuntu1`.
    """
    # The source may be one of our own packages, unpacked.
    version = re.sub(r"\+rocm\d+\.\d+(?=[^-]*$)", "", version)
    upstream, hyphen, last = version.rpartition("-")
    numbered = re.match(r"(\d+:)?[\d.]*(~+[A-Za-z]*[\d.]*)*", last)
    assert numbered
    return f"{upstream}{hyphen}{numbered[0]}+rocm{rocm}{last[numbered.end() :]}"


def _following(packaged: str, version: str) -> str:
    """Return the changelog's version if it is of this release, else the release's first."""
    if is_of_release(upstream_part(packaged), version):
        return packaged
    epoch, colon, _ = packaged.rpartition(":")
    return f"{epoch}{colon}{to_distro(version)}{'-1' if '-' in packaged else ''}"


def _require_one_series(debian: Path, recipe: Recipe) -> None:
    """dpkg-source would apply another series behind the back of conditions and manifests."""
    series = debian / "patches/series"
    is_ours = recipe.patches == series.parent.resolve()
    is_applied = (recipe.source / ".pc/applied-patches").exists()
    listed = series.exists() and re.search(r"^\s*[^#\s]", read_user_text(series), re.MULTILINE)
    if listed and not is_ours and not is_applied:
        raise BadInputError(
            f"{series} lists patches, and is not the recipe's series",
            "Point package.patches at that folder, or move its patches to the recipe's series.",
        )


def _read_changelog(debian: Path) -> re.Match[str]:
    head = _CHANGELOG_HEAD.match(read_user_text(debian / "changelog"))
    if head is None:
        raise BadInputError(f"{debian / 'changelog'} doesn't start with `name (version)`")
    return head
