"""`AmdProvider`, which resolves and downloads AMD's packages together with a Debian base."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import Version

from hipship.config.sdks import SdkSpec
from hipship.rocm.packages import amd_runtime_packages, components, development_packages
from hipship.sdk.lock import DebianPackage, RootLock
from hipship.sdk.providers.amd.keys import keyring_for
from hipship.sdk.providers.amd.releases import channel_of, debian_rocm_patterns, last_patch_of
from hipship.sdk.providers.amd.sdk import (
    REPOSITORY,
    USUAL_PREFIX,
    AmdSdk,
    release_in,
    release_of,
    release_package,
)
from hipship.sdk.providers.debian import DebianProvider, debian_repository
from hipship.sdk.root.archive import (
    AptArchive,
    Pin,
    Repository,
    Solver,
    download_from,
    open_archive,
)
from hipship.sdk.root.provider import RootProvider, RootSdk
from hipship.util import process
from hipship.util.cache import Cache
from hipship.util.downloads import PinnedFile
from hipship.util.errors import (
    BadInputError,
    SdkUnavailableError,
    StepFailedError,
    failure,
    unknown_name,
)
from hipship.util.secrets import without_credentials
from hipship.util.settings import require_network


class AmdProvider(RootProvider):
    sdk_class = AmdSdk
    selects_kernels = True

    def spec_for(self, spec: SdkSpec, archs: Sequence[str]) -> SdkSpec:
        """Choose the GPU family, where a release has its libraries once for each."""
        channel = channel_of(spec.rocm)
        if spec.family and not channel.families:
            raise BadInputError(
                f"ROCm {spec.rocm} has no packages by GPU family", "Remove the SDK's key `family`."
            )
        if spec.family and spec.family not in channel.families:
            raise BadInputError(
                unknown_name(f"ROCm {spec.rocm} family", spec.family, channel.families)
            )
        if spec.family or not channel.families:
            return spec
        family, *_ = *channel.families_of(archs), *channel.families
        return spec.model_copy(update={"family": family})

    def package_names(self, spec: SdkSpec, names: Sequence[str]) -> list[str]:
        return development_packages(names, "amd-deb", spec.rocm, spec.family)

    def resolve(self, cache: Cache, name: str, spec: SdkSpec, extras: Sequence[str]) -> RootLock:
        require_network(f"SDK {name}")
        channel, release = channel_of(spec.rocm), spec.release
        if channel.is_classic:
            release = release or last_patch_of(spec.rocm)
        with _open_release(cache, name, spec.rocm, release) as archive:
            try:
                packages = self.solve_root(archive, spec, extras)
            except StepFailedError as error:
                raise SdkUnavailableError(
                    f"SDK {name}: with AMD's ROCm {spec.rocm} on {channel.base}, {error.message}",
                    "Change the recipe's packages, or choose another SDK.",
                ) from error
        return RootLock(spec=spec, extras=list(extras), suites=[channel.base], packages=packages)

    def solve_root(
        self, solver: Solver, spec: SdkSpec, extras: Sequence[str], essential: str = "?essential"
    ) -> list[DebianPackage]:
        # apt would take the oldest C++ library that AMD's clang accepts.
        libstdcxx = channel_of(spec.rocm).libstdcxx
        return super().solve_root(solver, spec, [libstdcxx, *extras], essential)

    def open_archive(self, cache: Cache, lock: RootLock) -> AbstractContextManager[AptArchive]:
        rocm = lock.spec.rocm
        return _open_release(cache, f"amd-{rocm}", rocm, release_of(lock))

    def check(self, spec: SdkSpec, packages: Sequence[DebianPackage]) -> None:
        """Refuse Debian's ROCm packages. The pins do too, but not one that is named by version."""
        patterns = debian_rocm_patterns()
        for package in packages:
            is_rocm = any(fnmatchcase(package.name, pattern) for pattern in patterns)
            if is_rocm and package.repository != REPOSITORY:
                raise StepFailedError(f"it would bring {package.name} of Debian's own ROCm")

    def kernel_packages(self, lock: RootLock, gpus: Sequence[str]) -> list[str]:
        """Return the installed libraries' packages for these GPUs, and AMD's emulator."""
        rocm = lock.spec.rocm
        names: list[str] = []
        for component in components().values():
            for library in component.libraries:
                known = amd_runtime_packages(f"{library}.so", rocm, lock.spec.family, gpus)
                if known and known.library in lock.names:
                    names += known.kernels
        if gpus and (emulator := channel_of(rocm).emulator):
            names.append(f"{emulator}{rocm}")
        return list(dict.fromkeys(names))

    def download(self, lock: RootLock, targets: Mapping[PinnedFile, Path]) -> None:
        of_amd: dict[PinnedFile, Path] = {}
        of_debian: dict[PinnedFile, Path] = {}
        for file, path in targets.items():
            if isinstance(file, DebianPackage) and file.repository == REPOSITORY:
                of_amd[file] = path
            else:
                of_debian[file] = path
        if of_amd:
            url = channel_of(lock.spec.rocm).url_of(release_of(lock))
            missing, problems = download_from(url, of_amd)
            if missing:
                raise failure(
                    f"the download of {next(iter(missing)).filename}",
                    problems,
                    remedy="Run again to go on from here. If AMD has replaced a locked package, "
                    "run `hipship sdk lock --update`.",
                )
        if of_debian:
            DebianProvider(self.name).download(lock, of_debian)

    def finish_root(self, sdk: RootSdk) -> None:
        """Link /opt/rocm/bin and so on into the prefix, which only AMD's metapackages would do."""
        usual, prefix = sdk.root / USUAL_PREFIX.relative_to("/"), sdk.installation.prefix
        if not prefix.is_dir():
            raise StepFailedError(f"the packages of SDK {sdk.name} have no {sdk.prefix}")
        links = {usual: prefix}
        if prefix.parent == usual:
            links = {usual / "core": prefix} | {
                usual / part.name: part for part in prefix.iterdir()
            }
        for link, target in links.items():
            if not os.path.lexists(link):
                link.symlink_to(target.relative_to(link.parent))


@contextmanager
def _open_release(cache: Cache, name: str, rocm: str, release: str) -> Iterator[AptArchive]:
    """Open AMD's repository and Debian's, for one patch release, or with "" for the newest."""
    require_network(f"the index of AMD's ROCm {rocm}")
    process.find_program("gpgv")
    channel = channel_of(rocm)
    url, keyring = channel.url_of(release), keyring_for(cache, channel.key)
    # sqv, which newer apts prefer, refuses indexes that are older than the key's last renewal.
    amd = Repository(url, (channel.suite,), keyring, name=REPOSITORY, needs_gpgv=True)
    repositories = [amd, debian_repository([channel.base])]
    label = f"AMD's ROCm {release or rocm} and {channel.base}"
    with open_archive(cache, label, repositories, _pins(rocm, release)) as archive:
        _require_release(archive, name, rocm, release)
        yield archive


def _pins(rocm: str, release: str) -> list[Pin]:
    """Return pins that allow one of AMD's releases, and none of Debian's ROCm packages."""
    channel = channel_of(rocm)
    wanted = (release or rocm).replace(".", "[.]")
    return [
        Pin(" ".join(debian_rocm_patterns()), f"release n={channel.base}", -1),
        Pin("amdrocm*", f"version /^{wanted}([^0-9]|$)/", 600),
        Pin("amdrocm*", f"release n={channel.suite}", -1),
        Pin("*", f"release n={channel.suite}", 600),
    ]


def _require_release(archive: AptArchive, name: str, rocm: str, release: str) -> None:
    """Raise unless both indexes were read and AMD's has the release. Say which ones it has."""
    package = release_package(rocm)
    offered = archive.offered([package, "dpkg"])
    if len(offered) == 2:
        return
    url = without_credentials(archive.repositories[0].url)
    report = [f"SDK {name}: found no ROCm {release or rocm} in {url}."]
    remedy = "Check the release's number, the network, HIPSHIP_AMD_MIRROR and HIPSHIP_AMD_KEYRING."
    if package in offered:
        report = [f"SDK {name}: the index of Debian's {channel_of(rocm).base} can't be read."]
        remedy = "Check the network, HIPSHIP_DEBIAN_MIRROR and the debian-archive-keyring package."
    elif releases := _releases_in(archive):
        report.append(f"It has: {', '.join(releases)}.")
        remedy = "Choose one of these, or use AMD's tarball or wheels as a local SDK."
    report += [f"apt said: {problem}" for problem in archive.problems[:3]]
    raise SdkUnavailableError("\n  ".join(report), remedy)


def _releases_in(archive: AptArchive) -> list[str]:
    """Return the releases of which an archive has amdrocm packages."""
    names = archive.apt("apt-cache", "pkgnames", "amdrocm-runtime").stdout.split()
    listing = archive.apt("apt-cache", "madison", *names).stdout
    versions = re.findall(r"^\s*\S+ \|\s*(\S+) \|", listing, re.MULTILINE)
    return sorted(set(map(release_in, versions)), key=Version)
