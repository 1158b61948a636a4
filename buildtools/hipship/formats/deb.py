"""Debian packages, built by dpkg-buildpackage from the recipe's debian/ and checked by lintian."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.base.files import read_user_text
from hipship.base.tree import scan_tree
from hipship.formats.carried import without_settings
from hipship.formats.interface import WORKSPACE, BuildContext, FormatNeeds
from hipship.formats.programs import has_linter, require_programs
from hipship.patches.patch import Patch
from hipship.recipe.loader import Recipe
from hipship.recipe.version import is_of_release, to_distro, upstream_part
from hipship.sdk.installed import Sdk
from hipship.sdk.sandbox import Sandbox

_CHANGELOG_HEAD = re.compile(r"\s*(?P<source>[a-z0-9][a-z0-9.+-]+) \((?P<version>[^()\s]+)\)")


class Deb:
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

    def sandbox(self, build: BuildContext) -> Sandbox:
        options = f"parallel={build.jobs} noautodbgsym"
        return without_settings(build.sandbox).extended(env={"DEB_BUILD_OPTIONS": options})

    def source_package(self, build: BuildContext, patches: Sequence[Patch]) -> list[Path]:
        from hipship.formats.deb_settings import write_settings
        from hipship.formats.dsc import make_dsc
        from hipship.formats.staging import copy_packaging, stage
        from hipship.patches.transaction import write_changes

        require_programs(build.toolbox.sdk, "dpkg-source", "dpkg-buildpackage")
        tree = build.workspace / "source"
        debian = tree / "debian"
        # debian/ is packed as the patches leave it, so they must not change it a second time.
        staged = stage(tree, patches, "dpkg-source", leave_out="debian/")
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
        version = version_for(version, build.toolbox.sdk.rocm)
        start, end = head.span("version")
        changelog = head.string[:start] + version + head.string[end:]
        (debian / "changelog").write_text(changelog, encoding="utf-8")
        write_settings(debian, build, head["source"])
        return make_dsc(self.sandbox(build), build.workspace, staged, head["source"], version)

    def build(self, build: BuildContext) -> list[Path]:
        sources, sandbox = self.source_package(build, build.patches), self.sandbox(build)
        sandbox.check(
            "the build", ["dpkg-buildpackage", "--build=binary", "--no-sign", "--no-pre-clean"]
        )
        debs = sorted(build.workspace.glob("*.deb"))
        inside = [f"{WORKSPACE}/{deb.name}" for deb in debs]
        lintian = ["lintian", "--allow-root", "--fail-on=error", f"--jobs={build.jobs}"]
        if has_linter(build.toolbox.sdk, "lintian"):
            sandbox.check("lintian", [*lintian, *inside])
        return [*debs, *sources]

    def install(self, view: Sandbox, artifacts: Sequence[str]) -> None:
        view.check(
            "dpkg --install",
            ["dpkg", "--install", "--force-unsafe-io", *artifacts],
            remedy="Tests have no network: name what the packages depend on in build.packages.",
        )

    def installed_path(self, sdk: Sdk, member: str) -> str:
        return f"/{member}"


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
