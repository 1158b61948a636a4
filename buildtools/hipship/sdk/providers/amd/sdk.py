"""`AmdSdk`, an installed root with AMD's ROCm, and what its debs and RPMs depend on."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath

from hipship.binary.elf import NEEDED, Elf
from hipship.binary.model import FormatError
from hipship.binary.streams import Region
from hipship.rocm.architectures import gpus_of, sort_archs
from hipship.rocm.installation import Installation, resolve
from hipship.rocm.packages import amd_runtime_packages
from hipship.runtime.base import SYSTEM_PATH
from hipship.runtime.bubblewrap import Bubblewrap
from hipship.sdk.lock import RootLock
from hipship.sdk.providers.amd.releases import Channel, channel_of
from hipship.sdk.providers.rocm_selection import rocm_variables
from hipship.sdk.root.install import files_by_package
from hipship.sdk.root.provider import RootInstallation, RootSdk
from hipship.sdk.vendor import Dependency, VendorPackages
from hipship.util import progress
from hipship.util.errors import BadInputError, join_names

# The `repository` of AMD's packages in a lock.
REPOSITORY = "amd"
# A link to the prefix, or in the new generation a directory of links into it.
USUAL_PREFIX = PurePosixPath("/opt/rocm")


def release_package(rocm: str) -> str:
    """Return the package whose version starts with the ROCm release."""
    return "rocm-core" if channel_of(rocm).is_classic else f"amdrocm-runtime{rocm}"


def release_in(version: str) -> str:
    """Return 7.2.4 for a package's version such as 7.2.4.70204-93~24.04."""
    return ".".join(re.findall(r"\d+", version)[:3])


def release_of(lock: RootLock) -> str:
    """Return the patch release of a root's packages, such as 7.2.4."""
    name = release_package(lock.spec.rocm)
    for package in lock.packages:
        if package.name == name:
            return release_in(package.version)
    raise BadInputError(
        f"the pinned packages of ROCm {lock.spec.rocm} lack {name}",
        "Run `hipship sdk lock --update`.",
    )


@dataclass(frozen=True)
class _RocmSandbox(Bubblewrap):
    """A sandbox whose commands all get the variables that lead to its ROCm."""

    rocm_env: Mapping[str, str] = field(default_factory=dict)

    @property
    def sdk_variables(self) -> Mapping[str, str]:
        return {**super().sdk_variables, **self.rocm_env}


@dataclass(frozen=True)
class AmdSdk(RootSdk):
    """A Debian root with AMD's ROCm under /opt."""

    @property
    def channel(self) -> Channel:
        return channel_of(self.lock.spec.rocm)

    @property
    def prefix(self) -> PurePosixPath:
        if self.channel.is_classic:
            return PurePosixPath(f"/opt/rocm-{release_of(self.lock)}")
        return USUAL_PREFIX / f"core-{self.lock.spec.rocm}"

    @cached_property
    def installation(self) -> Installation:
        return RootInstallation(self.root / self.prefix.relative_to("/"), self.root)

    @property
    def runtime(self) -> Bubblewrap:
        return _RocmSandbox(self.root, rocm_env=self._variables)

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = rocm_variables(self.installation, {"PATH": SYSTEM_PATH}, is_alone=True)
        # AMD's packages don't set it for users, so an artifact must pass its tests without it.
        variables.pop("LD_LIBRARY_PATH", None)
        return variables

    @property
    def origin(self) -> str:
        release = f"AMD {release_of(self.lock)} {self.lock.spec.family}".strip()
        return f"{release} on {self.channel.base}"

    @cached_property
    def vendor_packages(self) -> VendorPackages:
        return AmdPackages(self)

    def with_kernels(self, archs: Sequence[str]) -> RootSdk:
        family = self.lock.spec.family
        others = [arch for arch in archs if family not in self.channel.families_of([arch])]
        if family and others:
            progress.note(
                f"SDK {self.name} has the libraries for {family}, which can't run on "
                f"{join_names(sort_archs(others))}; for those, define an SDK with another `family`"
            )
        return super().with_kernels(archs)


@dataclass(frozen=True)
class AmdPackages(VendorPackages):
    """AMD's packages in an SDK. dpkg's database tells which has a library."""

    sdk: AmdSdk

    @property
    def family(self) -> str:
        return self.sdk.lock.spec.family

    @property
    def rpath(self) -> list[str]:
        if self.sdk.channel.is_classic:
            # Each patch release has its own prefix, and the link leads to the installed one.
            return [f"{self.sdk.prefix}/lib", f"{USUAL_PREFIX}/lib"]
        return [f"{self.sdk.prefix}/lib"]

    def owns(self, soname: str) -> bool:
        return soname in self._owners

    def depends(self, sonames: Collection[str], archs: Sequence[str]) -> list[Dependency]:
        libraries = set(filter(self.owns, sonames))
        if not self.sdk.channel.is_classic:
            libraries = self._with_needed(libraries)
        packages = sorted({self._owners[soname] for soname in libraries})
        found = [Dependency(self._alternatives(package, archs)) for package in packages]
        if found and self.sdk.channel.is_classic:
            # These names are the same in every release.
            rocm = self.sdk.lock.spec.rocm
            major, minor = map(int, rocm.split("."))
            found.append(Dependency((release_package(rocm),), rocm, f"{major}.{minor + 1}"))
        return found

    def kernels(self, sonames: Collection[str], archs: Sequence[str]) -> list[Dependency]:
        gpus = sort_archs(gpu for arch in archs for gpu in gpus_of(arch))
        names: list[str] = []
        for soname in sorted(filter(self.owns, sonames)):
            if known := amd_runtime_packages(soname, self.sdk.lock.spec.rocm, self.family, gpus):
                names += known.kernels
        return [Dependency((name,)) for name in dict.fromkeys(names)]

    def _with_needed(self, sonames: set[str]) -> set[str]:
        """Add the libraries that these load: a -host package depends on no other one."""
        found, pending = set(), list(sonames)
        while pending:
            soname = pending.pop()
            if self.owns(soname) and soname not in found:
                found.add(soname)
                file = resolve(self.sdk.installation.prefix / "lib" / soname, self.sdk.root)
                # A name such as libfoo.so may be a linker script, or a link that leads nowhere.
                with suppress(FormatError, OSError), file.open("rb") as stream:
                    pending += Elf(Region.of_file(stream)).dynamic_texts(NEEDED)
        return found

    def _alternatives(self, package: str, archs: Sequence[str]) -> tuple[str, ...]:
        """Return a package, or where it is for one family, its like for each family of `archs`."""
        families = self.sdk.channel.families_of(archs)
        if not (families and package.endswith(f"-{self.family}")):
            return (package,)
        return tuple(package.removesuffix(self.family) + family for family in families)

    @cached_property
    def _owners(self) -> dict[str, str]:
        """Map the name of each shared library under the prefix to its package."""
        owners = {}
        for package in self.sdk.packages:
            if package.repository != REPOSITORY:
                continue
            for _, paths in files_by_package(self.sdk.root, package.name):
                for path in map(PurePosixPath, paths):
                    if ".so" in path.name and path.parent == self.sdk.prefix / "lib":
                        owners[path.name] = package.name
        return owners
