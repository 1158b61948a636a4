"""`PortableRocm`, which says how debs and RPMs depend on a ROCm that belongs to no one distro."""

from abc import ABC, abstractmethod
from collections.abc import Sequence


class PortableRocm(ABC):
    """A ROCm whose vendor gives it the same package names and prefix on every distro."""

    @property
    @abstractmethod
    def rpath(self) -> list[str]:
        """The directories that have its libraries, whichever patch release is installed."""

    @property
    @abstractmethod
    def release_package(self) -> str:
        """The package whose version tells the ROCm release, or "" if every package's name does."""

    @abstractmethod
    def build_packages(self, name: str, *, rpm: bool) -> list[str] | None:
        """Return its packages for one of Debian's or Fedora's, or None if that is not ROCm's."""

    @abstractmethod
    def alternatives(self, package: str, archs: Sequence[str]) -> list[str]:
        """Return the packages of which any one has the libraries of an installed `package`."""

    @abstractmethod
    def kernel_packages(self, package: str, archs: Sequence[str]) -> list[str]:
        """Return the further packages that hold the kernels of `package` for these GPUs."""
