"""`VendorPackages`, which says how debs and RPMs depend on a ROCm that belongs to no one distro."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Dependency:
    """One entry of Depends or Requires."""

    # Any one of these packages will do.
    names: tuple[str, ...]
    # The range of versions, such as 7.2 and 7.3. Only a dependency with one name has one.
    at_least: str = ""
    below: str = ""


class VendorPackages(ABC):
    """A ROCm whose vendor gives it the same package names and prefix on every distro."""

    @property
    @abstractmethod
    def family(self) -> str:
        """The GPU family of its packages, such as gfx94x, or "" if they suit every GPU."""

    @property
    @abstractmethod
    def rpath(self) -> list[str]:
        """The directories that have its libraries, whichever patch release is installed."""

    @abstractmethod
    def owns(self, soname: str) -> bool:
        """Tell whether a library is in one of the vendor's packages."""

    @abstractmethod
    def depends(self, sonames: Collection[str], archs: Sequence[str]) -> list[Dependency]:
        """Return the packages that have these libraries. Other vendors' libraries are ignored."""

    @abstractmethod
    def kernels(self, sonames: Collection[str], archs: Sequence[str]) -> list[Dependency]:
        """Return the further packages that have these libraries' kernels for these GPUs."""
