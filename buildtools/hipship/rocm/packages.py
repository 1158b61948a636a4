"""Neutral names of ROCm's libraries and tools, such as `hipblas`, and each provider's packages."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hipship.rocm.libraries import stem_of
from hipship.util.errors import BadInputError, likely_typo_of
from hipship.util.files import read_data_file

# Whose package names are wanted. "debian" also stands for Ubuntu.
Naming = Literal["debian", "fedora", "amd-deb", "amd-rpm"]

_FIRST_AMDROCM_RELEASE = Version("7.9")
_FIRST_HOST_PACKAGES = Version("7.14")
_OWNERS = {"debian": "Debian", "fedora": "Fedora", "classic": "AMD", "amdrocm": "AMD"}


@dataclass(frozen=True)
class Component:
    """One of ROCm's libraries or tools. packages.toml explains the fields."""

    name: str
    debian: Sequence[str] = ()
    fedora: Sequence[str] = ()
    fedora_aliases: Sequence[str] = ()
    classic: Sequence[str] = ()
    amdrocm: Sequence[str] = ()
    since: Mapping[str, str] = field(default_factory=dict)
    earlier: str = ""
    debian_by_release: Mapping[str, Sequence[str]] = field(default_factory=dict)
    amd_needs: Sequence[str] = ()
    amdrocm_needs: Sequence[str] = ()
    libraries: Sequence[str] = ()
    classic_runtime: str = ""
    amdrocm_runtime: str = ""

    def names_in(self, column: str) -> list[str]:
        """Return every package name by which a provider knows it, in any release."""
        names = list(getattr(self, column))
        if column == "debian":
            for packages in self.debian_by_release.values():
                names += packages
        elif column == "fedora":
            names += self.fedora_aliases
        return names


@dataclass(frozen=True)
class RuntimePackages:
    """AMD's packages for one shared library. Its debs and RPMs have the same names."""

    # The package that holds the library.
    library: str
    # Those with its GPU code, one for each architecture, where that is packaged apart.
    kernels: Sequence[str] = ()


@dataclass(frozen=True)
class _Repository:
    """One provider's packages for one ROCm release, or for any release if `rocm` is None."""

    naming: Naming
    rocm: str | None
    family: str = ""

    @property
    def release(self) -> str:
        return ".".join(str(self.rocm).split(".")[:2])

    @property
    def is_amd(self) -> bool:
        return self.naming in ("amd-deb", "amd-rpm")

    @property
    def column(self) -> str:
        """The key under which a row of packages.toml has this repository's names."""
        if not self.is_amd:
            return self.naming
        if self.rocm and Version(self.rocm) >= _FIRST_AMDROCM_RELEASE:
            return "amdrocm"
        return "classic"

    def is_too_old_for(self, component: Component) -> bool:
        since = component.since.get(self.column)
        return bool(since and self.rocm and Version(self.rocm) < Version(since))

    def is_named_by_family(self, package: str) -> bool:
        releases = _table()["split-by-gpu"].get(package.removesuffix("-dev"))
        return bool(releases) and SpecifierSet(releases).contains(self.release)

    def full_name(self, package: str) -> str:
        """Return a name from the table as this repository has it: with -devel, release, family."""
        name = package
        if self.naming == "amd-rpm":
            name = _rpm_name(name)
        if self.column == "amdrocm":
            name += self.release
            if self.family and self.is_named_by_family(package):
                name += "-" + self.family.lower().partition("-")[0]
        return name

    def packages_of(self, component: Component) -> list[str]:
        """Return what a build installs to use a component, or [] if this repository lacks it."""
        if self.is_too_old_for(component):
            if not component.earlier:
                return []
            component = components()[component.earlier]
        names = getattr(component, self.column)
        if self.column == "debian":
            names = component.debian_by_release.get(self.release, names)
        return [self.full_name(name) for name in names]

    def translate(self, name: str) -> list[str] | None:
        """Return this repository's packages for a neutral name or for any provider's package."""
        if self.is_amd and name in _table()["distro-only"]:
            return []
        component = components().get(name)
        if component is None:
            if own_name := self._own_name(name):
                return [own_name]
            component = _components_by_package().get(name)
        if component is None:
            return None
        packages = self.packages_of(component)
        if not packages:
            raise self._lacks(name, component)
        needs: list[str] = []
        if self.is_amd:
            needs += component.amd_needs
        if self.column == "amdrocm":
            needs += component.amdrocm_needs
        for needed in needs:
            packages += self.packages_of(components()[needed])
        return packages

    def _own_name(self, name: str) -> str | None:
        """Return the full name of a package of this repository that the table has, or else None.

        An `amdrocm` name gets the release: without one, it would bring AMD's newest ROCm.
        """
        for component in components().values():
            for package in component.names_in(self.column):
                if name == package or (self.naming == "amd-rpm" and name == _rpm_name(package)):
                    return self.full_name(package)
        return None

    def _lacks(self, name: str, component: Component) -> BadInputError:
        owner = _OWNERS[self.column]
        message = f"{owner} has no package for {name}"
        if self.rocm:
            message += f" with ROCm {self.rocm}"
        if self.is_too_old_for(component):
            message += f"; the first is for ROCm {component.since[self.column]}"
        return BadInputError(
            message,
            "Leave that SDK out, or move the name from build.packages to [[overrides]] for the "
            "SDKs that have it.",
        )


@functools.cache
def _table() -> dict[str, Any]:
    return read_data_file(__file__, "packages.toml")


@functools.cache
def components() -> dict[str, Component]:
    """Return ROCm's libraries and tools by their neutral names."""
    found = {}
    for name, row in _table()["names"].items():
        fields = {key.replace("-", "_"): value for key, value in row.items()}
        found[name] = Component(name, **fields)
    return found


@functools.cache
def _components_by_package() -> dict[str, Component]:
    """Return each package's component. `amdrocm` packages hold several, and are left out."""
    found: dict[str, Component] = {}
    for component in components().values():
        names = [*component.names_in("debian"), *component.names_in("fedora")]
        for package in component.names_in("classic"):
            names += [package, _rpm_name(package)]
        for name in names:
            found.setdefault(name, component)
    return found


def _rpm_name(amd_deb: str) -> str:
    return re.sub(r"-dev$", "-devel", amd_deb)


def development_packages(
    names: Iterable[str], naming: Naming, rocm: str | None = None, family: str = ""
) -> list[str]:
    """Return one provider's packages for the names that a build asks for, in order, each once.

    A name is neutral (`hipblas`) or any provider's (`libhipblas-dev`). The provider's own names,
    and those that the table lacks, stay as they are. `rocm` is the release, such as "7.2", which
    also chooses the generation of AMD's names. `family`, such as "gfx94X-dcgpu", is for AMD's
    repositories that have packages for each GPU family.

    Raise BadInputError for a library that the provider does not have with that release.
    """
    repository = _Repository(naming, rocm, family)
    packages = []
    for name in names:
        translated = repository.translate(name)
        packages += [name] if translated is None else translated
    return list(dict.fromkeys(packages))


def translate_package(
    name: str, naming: Naming, rocm: str | None = None, family: str = ""
) -> list[str] | None:
    """Return what `development_packages` gives for one name, or None if it is not ROCm's."""
    packages = _Repository(naming, rocm, family).translate(name)
    return None if packages is None else list(dict.fromkeys(packages))


def is_available(name: str, naming: Naming, rocm: str | None = None) -> bool:
    """Tell whether a provider has packages for a neutral name with this ROCm release."""
    return bool(_Repository(naming, rocm).packages_of(components()[name]))


def neutral_name(package: str) -> str | None:
    """Return `hipblas` for `libhipblas-dev`, `hipblas-devel` or itself, and None if unknown."""
    component = components().get(package) or _components_by_package().get(package)
    return component.name if component else None


def amd_runtime_packages(
    soname: str, rocm: str, family: str = "", archs: Iterable[str] = ()
) -> RuntimePackages | None:
    """Return AMD's packages for a library such as `librocblas.so.5`, or None if none is known.

    `archs` are plain architectures, such as "gfx942", whose kernels are wanted.
    """
    repository = _Repository("amd-deb", rocm, family)
    stem = stem_of(soname)
    component = next((row for row in components().values() if stem in row.libraries), None)
    if component is None or repository.is_too_old_for(component):
        return None
    if repository.column == "classic":
        return RuntimePackages(component.classic_runtime)
    package = component.amdrocm_runtime
    if not package:
        return None
    if family or package not in _table()["split-by-gpu"]:
        return RuntimePackages(repository.full_name(package))
    kernels = [f"{package}{repository.release}-{arch}" for arch in archs]
    if Version(rocm) >= _FIRST_HOST_PACKAGES:
        package += "-host"
    return RuntimePackages(package + repository.release, kernels)


def typo_hint(name: str) -> str:
    """Return "; did you mean 'hipblas'?" for a missing package that is near a name, or else ""."""
    meant = likely_typo_of(name, [*components(), *_components_by_package()])
    return f"; did you mean {meant!r}?" if meant else ""
