"""RPMs, built by rpmbuild from the recipe's spec and checked by rpmlint."""

import re
from collections.abc import Sequence
from pathlib import Path

from hipship.config.loader import Recipe
from hipship.formats.base import WORKSPACE, BuildContext, FormatNeeds, has_linter, require_programs
from hipship.formats.source_package import TOOLCHAIN, carried, without_settings
from hipship.patches.patch import Patch
from hipship.runtime.base import Sandbox
from hipship.sdk.base import Sdk
from hipship.util.errors import BadInputError, StepFailedError, failure
from hipship.util.files import read_user_text

_TOP = f"{WORKSPACE}/rpm"
_MACROS = (
    f"_topdir {_TOP}",
    # A packager's ~/.rpmmacros often moves these, and a local SDK reads it.
    *(f"_{name}dir {_TOP}/{name.upper()}S" for name in ("source", "spec", "rpm")),
    f"_srcrpmdir {_TOP}/SRPMS",
    f"_builddir {_TOP}/BUILD",
    f"_buildrootdir {_TOP}/BUILDROOT",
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


class Rpm:
    def needs(self, recipe: Recipe) -> FormatNeeds:
        from hipship.formats import source_package
        from hipship.formats.rpm import spec as rpm_spec

        file = _find_spec(source_package.packaging_directories(recipe), recipe.config.package.name)
        spec = read_user_text(file) + "\n"
        if part := rpm_spec.lacking(spec):
            raise BadInputError(f"{file} lacks {part}")
        source_package.require_one_series(file, rpm_spec.patch_names(spec), recipe)
        patterns = ["*rpmlintrc", "*rpmlint.toml", *rpm_spec.other_sources(spec)]
        others = [each for pattern in patterns for each in file.parent.glob(pattern)]
        names = [each.name for each in others if each.is_file() and each.suffix != ".spec"]
        return FormatNeeds(
            packaging=source_package.packaging_files(file.parent, [file.name, *names])
        )

    def sandbox(self, build: BuildContext) -> Sandbox:
        return without_settings(build.sandbox).extended(
            env={"RPM_BUILD_NCPUS": str(build.jobs)}, cwd=WORKSPACE
        )

    def source_package(self, build: BuildContext, patches: Sequence[Patch]) -> list[Path]:
        from hipship.formats import source_package
        from hipship.formats.rpm import spec as rpm_spec
        from hipship.formats.source_package import write_tarball

        require_programs(build.toolbox.sdk, "rpmbuild", "rpmspec")
        sandbox, sources = self.sandbox(build), build.workspace / "rpm/SOURCES"
        staged = source_package.stage(build.workspace / "source", patches, "rpmbuild")
        settings, named = carried(build), staged.flat_patches()
        sources.parent.mkdir()
        assert build.inputs.packaging
        source_package.copy_packaging(build.inputs.packaging, sources)
        (file,) = sources.glob("*.spec")
        rocm, inside = build.toolbox.sdk.rocm, f"{_TOP}/SOURCES/{file.name}"
        spec = read_user_text(file) + "\n"
        if build.packaging_version:
            spec = rpm_spec.with_version(spec, build.packaging_version)
        spec = rpm_spec.for_cell(spec, rocm, list(named), build.features, settings)
        file.write_text(rpm_spec.asking_for_names(spec), encoding="utf-8")
        top, tarball = _names(sandbox, inside)
        file.write_text(spec.rstrip() + "\n", encoding="utf-8")
        (sources / TOOLCHAIN).write_text(settings.toolchain, encoding="utf-8")
        for name, patch in named.items():
            (sources / name).write_bytes(patch.contents)
        epoch = int(sandbox.env["SOURCE_DATE_EPOCH"])
        write_tarball(sources / tarball, top, staged.original, epoch)
        # hipship wrote these files, with the user's umask.
        sandbox.check("chmod", ["chmod", "-R", "u=rwX,go=rX", _TOP])
        _rpmbuild(sandbox, "the source RPM", "-bs", inside)
        if staged.expected:
            _rpmbuild(sandbox, "%prep", "-bp", inside)
            unpacked = sources.with_name("BUILD")
            directory = next(unpacked.glob(f"*-build/{top}"), unpacked / top)
            staged.require_applied(directory, file.name, "Use %autosetup -p1.", sandbox.log)
        return list(build.workspace.glob("rpm/SRPMS/*.rpm"))

    def build(self, build: BuildContext) -> list[Path]:
        sandbox, top = self.sandbox(build), build.workspace / "rpm"
        (source,) = self.source_package(build, build.patches)
        _rpmbuild(sandbox, "the build", "--rebuild", f"{_TOP}/SRPMS/{source.name}")
        made = sorted(top.glob("RPMS/**/*.rpm"))
        rpms = [each for each in made if not _DEBUG_PACKAGE.match(each.name)]
        inside = [f"{_TOP}/{each.relative_to(top)}" for each in (source, *rpms)]
        if has_linter(build.toolbox.sdk, "rpmlint"):
            _lint(sandbox, [*_rpmlint_options(build), *inside])
        return [*rpms, source]

    def install(self, view: Sandbox, artifacts: Sequence[str]) -> None:
        view.check(
            "rpm --install",
            ["rpm", "--install", *_unless_rpm_based(view), *artifacts],
            remedy="Tests have no network: the SDK must have what the packages require.",
        )

    def installed_path(self, sdk: Sdk, member: str) -> str:
        return f"/{member}"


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


def _unless_rpm_based(sandbox: Sandbox) -> list[str]:
    """Where another package manager installed the system, rpm knows of no package at all."""
    script = "test ! -e /etc/debian_version && rpm --query rpm"
    return [] if sandbox.run(["sh", "-c", script]).ok else ["--nodeps"]


def _rpmbuild(sandbox: Sandbox, what: str, *arguments: str) -> None:
    macros = [word for macro in _MACROS for word in ("--define", macro)]
    if options := _unless_rpm_based(sandbox):
        # Or it complains that it can't make the system's database, and hides a real error.
        options += ["--define", f"_dbpath {_TOP}/database"]
    sandbox.check(what, ["rpmbuild", *macros, *options, *arguments])


def _names(sandbox: Sandbox, spec: str) -> tuple[str, str]:
    result = sandbox.capture(["rpmspec", "--define", _MACROS[0], "--query", "--srpm", spec])
    found = re.search(r"hipship (\S+) (\S+) \.", result.output)
    if not result.ok or not found:
        raise failure("reading the spec", result.output, sandbox.log)
    return found[1], found[2].rpartition("/")[2]


def _lint(sandbox: Sandbox, arguments: Sequence[str]) -> None:
    result = sandbox.run(["rpmlint", *arguments])
    if errors := re.findall(r"^\S+ E: .*", result.output, re.MULTILINE):
        remedy = "Mend the spec, or filter what is no fault in NAME.rpmlintrc beside it."
        raise StepFailedError(f"rpmlint failed: {errors[0]}", remedy, sandbox.log)
    if not result.ok:
        raise failure("rpmlint", result.output, sandbox.log)


def _rpmlint_options(build: BuildContext) -> list[str]:
    assert build.inputs.packaging
    directory = build.workspace / "rpmlint"
    build.inputs.packaging.copy_to(directory)
    (directory / "hipship-rpmlint.toml").write_text(_RPMLINT)
    if any("autochangelog" in read_user_text(spec) for spec in directory.glob("*.spec")):
        (directory / "hipship-changelog-rpmlint.toml").write_text(_NO_CHANGELOG)
    # Of several --config, rpmlint reads the last alone. Of a folder it reads every file.
    inside = f"{WORKSPACE}/rpmlint"
    own = (f"--rpmlintrc={inside}/{file.name}" for file in sorted(directory.glob("*rpmlintrc")))
    return [f"--config={inside}", *own]
