"""RPMs, built by rpmbuild from the recipe's spec and checked by rpmlint."""

import re
from collections.abc import Sequence
from pathlib import Path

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
from hipship.formats.rpm import spec as rpm_spec
from hipship.formats.source_package import (
    TOOLCHAIN,
    carried,
    copy_packaging,
    packaging_directories,
    packaging_files,
    require_one_series,
    stage,
    without_settings,
    write_tarball,
)
from hipship.runtime.base import Runtime
from hipship.util.errors import BadInputError, StepFailedError, failure
from hipship.util.files import read_user_text
from hipship.util.process import tool

# A packager's ~/.rpmmacros often moves these directories, and a local SDK reads that file.
_DIRECTORY_MACROS = {
    "_sourcedir": "SOURCES",
    "_specdir": "SPECS",
    "_rpmdir": "RPMS",
    "_srcrpmdir": "SRPMS",
    "_builddir": "BUILD",
    "_buildrootdir": "BUILDROOT",
}
_MACROS = (
    # The same bytes at any time, on any machine. rpm 4.20 renamed the setting for files' dates.
    "_buildhost localhost",
    "use_source_date_epoch_as_buildtime 1",
    "clamp_mtime_to_source_date_epoch 1",
    "build_mtime_policy clamp_to_source_date_epoch",
)
_DEBUG_PACKAGE = re.compile(r".*-debug(info|source)-[^-]+-[^-]+")

_RPMLINT = r"""
# What passes for a word would depend on the SDK's dictionaries.
UseEnchant = false
Filters = [
  # A distro's build system adds the first two, and Fedora's guidelines rule out the others.
  ' no-(signature|packager-tag|group-tag|buildroot-tag)\b',
  # Fedora's guidelines ask for the first. Debian's rpmlint has no list of licences.
  ' W: (requires-on-release|invalid-license|manpage-not-compressed bz2) ',
  # Other distros' rules for libraries, which a spec for Fedora does not follow.
  ' (lib-package-without-%mklibname|shlib-policy-name-error|library-without-ldconfig-post(in|un))',
  ' (executable|non-versioned-file)-in-library-package ',
  ' (hardcoded-library-path|outside-libdir-files|no-major-in-name|post(in|un)-without-ldconfig)',
  # It asks for .hash, and Debian's and Fedora's compilers write only .gnu.hash.
  ' missing-hash-section ',
  # Debian's rpm 4.20 takes that bit off by itself.
  ' shared-library-not-executable ',
  # These misread Debian's folders for libraries and for Python.
  '-devel\.\w+: (E: no-binary|W: only-non-binary-in-usr-lib)$',
  ' no-dependency-on python-base 3$',
  ' incoherent-version-in-changelog .*\.rocm\d',
]
"""
# Only Fedora's build system fills %autochangelog in.
_NO_CHANGELOG = "Filters = [' no-changelogname-tag']\n"


class Rpm(Format):
    suffixes = (".rpm",)
    applies_patches = True
    ships_source = True
    unpacked_source = "rpm/BUILD/([^/]+-build/)?[^/]+/"

    def needs(self, recipe: Recipe) -> FormatNeeds:

        file = _find_spec(packaging_directories(recipe), recipe.config.package.name)
        spec = read_user_text(file) + "\n"
        if part := rpm_spec.lacking(spec):
            raise BadInputError(f"{file} lacks {part}")
        require_one_series(file, rpm_spec.patch_names(spec), recipe)
        patterns = ["*rpmlintrc", "*rpmlint.toml", *rpm_spec.other_sources(spec)]
        others = [each for pattern in patterns for each in file.parent.glob(pattern)]
        names = [each.name for each in others if each.is_file() and each.suffix != ".spec"]
        return FormatNeeds(packaging=packaging_files(file.parent, [file.name, *names]))

    def runtime(self, build: BuildContext) -> Runtime:
        return without_settings(build.runtime).extended(
            env={"RPM_BUILD_NCPUS": str(build.jobs)}, cwd=build.inside()
        )

    def source_package(self, build: BuildContext) -> list[Path]:

        require_programs(build.sdk, "rpmbuild", "rpmspec")
        runtime, sources = self.runtime(build), build.workspace / "rpm/SOURCES"
        staged = stage(build.workspace / "source", build.patches, "rpmbuild")
        settings, named = carried(build), staged.flat_patches()
        sources.parent.mkdir()
        assert build.inputs.packaging
        copy_packaging(build.inputs.packaging, sources)
        (file,) = sources.glob("*.spec")
        rocm, inside = build.sdk.rocm, build.inside(file)
        spec = read_user_text(file) + "\n"
        if build.packaging_version:
            spec = rpm_spec.with_version(spec, build.packaging_version)
        spec = rpm_spec.for_cell(spec, rocm, list(named), build.features, settings)
        file.write_text(rpm_spec.asking_for_names(spec), encoding="utf-8")
        top, tarball = _names(build, runtime, inside)
        file.write_text(spec.rstrip() + "\n", encoding="utf-8")
        (sources / TOOLCHAIN).write_text(settings.toolchain, encoding="utf-8")
        for name, patch in named.items():
            (sources / name).write_bytes(patch.contents)
        epoch = build.epoch
        write_tarball(sources / tarball, top, staged.original, epoch)
        # hipship wrote these files, with the user's umask.
        runtime.check("chmod", ["chmod", "-R", "u=rwX,go=rX", build.inside("rpm")])
        _rpmbuild(build, runtime, "the source RPM", "-bs", inside)
        if staged.expected:
            _rpmbuild(build, runtime, "%prep", "-bp", inside)
            unpacked = sources.with_name("BUILD")
            directory = next(unpacked.glob(f"*-build/{top}"), unpacked / top)
            staged.require_applied(directory, file.name, "Use %autosetup -p1.", runtime.log)
        return list(build.workspace.glob("rpm/SRPMS/*.rpm"))

    def build(self, build: BuildContext) -> list[Path]:
        runtime, top = self.runtime(build), build.workspace / "rpm"
        (source,) = self.source_package(build)
        _rpmbuild(build, runtime, "the build", "--rebuild", build.inside(source))
        made = sorted(top.glob("RPMS/**/*.rpm"))
        rpms = [each for each in made if not _DEBUG_PACKAGE.match(each.name)]
        inside = [build.inside(each) for each in (source, *rpms)]
        if has_linter(build.sdk, "rpmlint"):
            _lint(runtime, [*_rpmlint_options(build), *inside])
        return [*rpms, source]

    def install(self, target: InstallContext) -> Installed:
        runtime, root = target.runtime, target.directory
        if runtime.is_sandbox:
            runtime.check(
                "rpm --install",
                ["rpm", "--install", *_unless_rpm_based(runtime), *target.artifacts],
                remedy="Tests have no network: the SDK must have what the packages require.",
            )
            return Installed(runtime, lambda member: f"/{member}")
        script = '"$0" - <"$1" | tar --extract --gzip --no-same-owner --directory="$2"'
        for rpm in target.artifacts:
            runtime.check("rpm2archive", ["sh", "-c", script, tool("rpm2archive"), rpm, root])
        return Installed(with_prefix(runtime, Path(root, "usr")), lambda member: f"{root}/{member}")

    def is_installable(self, file: Path) -> bool:
        return super().is_installable(file) and not file.name.endswith(".src.rpm")


def _find_spec(directories: Sequence[Path], package: str) -> Path:
    for directory in directories:
        specs = [each for each in sorted(directory.glob("*.spec")) if each.name[:2] != "._"]
        if directory / f"{package}.spec" in specs:
            return directory / f"{package}.spec"
        if len(specs) == 1:
            return specs[0]
    raise BadInputError(
        f"the rpm format needs {directories[0] / f'{package}.spec'}",
        "Add that file, or build another format.",
    )


def _unless_rpm_based(runtime: Runtime) -> list[str]:
    """Where another package manager installed the system, rpm knows of no package at all."""
    script = "test ! -e /etc/debian_version && rpm --query rpm"
    return [] if runtime.run(["sh", "-c", script]).ok else ["--nodeps"]


def _rpmbuild(build: BuildContext, runtime: Runtime, what: str, *arguments: str) -> None:
    top = build.inside("rpm")
    directories = (f"{macro} {top}/{name}" for macro, name in _DIRECTORY_MACROS.items())
    defined = (f"_topdir {top}", *directories, *_MACROS)
    macros = [word for macro in defined for word in ("--define", macro)]
    if options := _unless_rpm_based(runtime):
        # Or it complains that it can't make the system's database, and hides a real error.
        options += ["--define", f"_dbpath {top}/database"]
    runtime.check(what, ["rpmbuild", *macros, *options, *arguments])


def _names(build: BuildContext, runtime: Runtime, spec: str) -> tuple[str, str]:
    top = f"_topdir {build.inside('rpm')}"
    result = runtime.capture(["rpmspec", "--define", top, "--query", "--srpm", spec])
    found = re.search(r"hipship (\S+) (\S+) \.", result.output)
    if not result.ok or not found:
        raise failure("reading the spec", result.output, runtime.log)
    return found[1], found[2].rpartition("/")[2]


def _lint(runtime: Runtime, arguments: Sequence[str]) -> None:
    result = runtime.run(["rpmlint", *arguments])
    if errors := re.findall(r"^\S+ E: .*", result.output, re.MULTILINE):
        remedy = "Mend the spec, or filter what is no fault in NAME.rpmlintrc beside it."
        raise StepFailedError(f"rpmlint failed: {errors[0]}", remedy, runtime.log)
    if not result.ok:
        raise failure("rpmlint", result.output, runtime.log)


def _rpmlint_options(build: BuildContext) -> list[str]:
    assert build.inputs.packaging
    directory = build.workspace / "rpmlint"
    build.inputs.packaging.copy_to(directory)
    (directory / "hipship-rpmlint.toml").write_text(_RPMLINT)
    if any("autochangelog" in read_user_text(spec) for spec in directory.glob("*.spec")):
        (directory / "hipship-changelog-rpmlint.toml").write_text(_NO_CHANGELOG)
    # Of several --config, rpmlint reads the last alone. Of a folder it reads every file.
    inside = build.inside("rpmlint")
    own = (f"--rpmlintrc={inside}/{file.name}" for file in sorted(directory.glob("*rpmlintrc")))
    return [f"--config={inside}", *own]
