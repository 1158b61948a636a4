"""`Sdk`, the interface of an installed ROCm toolchain, whichever provider it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, NoReturn

from hipship.rocm.installation import Installation, Library
from hipship.runtime.base import Runtime
from hipship.runtime.container import ImageLock
from hipship.sdk import probe
from hipship.sdk.lock import DebianPackage
from hipship.sdk.vendor import VendorPackages
from hipship.util import process
from hipship.util.cache import Cache
from hipship.util.documents import Stored
from hipship.util.errors import NotOnMachineError, StepFailedError, first_error

if TYPE_CHECKING:
    from hipship.sdk.provider import Provider, SdkRequest

# These override the user's pip settings that would refuse an install into hipship's directories.
PIP_ANYWHERE = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0"}

ARCHITECTURE_DEFINITIONS = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")
# With the separator of each. hipcc reads the last one when it gets no --offload-arch.
ARCHITECTURE_VARIABLES = {
    **dict.fromkeys(ARCHITECTURE_DEFINITIONS, ";"),
    **dict.fromkeys(("HIP_ARCHITECTURES", "PYTORCH_ROCM_ARCH", "GPU_ARCHS"), ";"),
    "HCC_AMDGPU_TARGET": ",",
}

_DESCRIBE_PYTHON = """
import json, os, sys, sysconfig
paths = filter(os.path.isdir, sys.path)
packages = [name for path in paths for name in os.listdir(path) if name.endswith("-info")]
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "build": " ".join([sys.executable, sys.version, os.confstr("CS_GNU_LIBC_VERSION")]),
    "folders": {name: sysconfig.get_path(name) for name in ("platlib", "data", "scripts")},
    "packages": sorted(packages),
}))
"""


class PythonInfo(Stored):
    """What an SDK's `python3` reports about itself."""

    version: str
    # Its path, its full version and its C library, which decide the wheels that it takes.
    build: str
    # Where pip installs, by the names that wheels use.
    folders: dict[str, str]
    packages: list[str]


@dataclass(frozen=True)
class Sdk(ABC):
    """An installed ROCm toolchain: its libraries, its compiler and the system they run on.

    A subclass must implement the four abstract members.
    """

    cache: Cache
    request: "SdkRequest"

    @property
    @abstractmethod
    def runtime(self) -> Runtime:
        """The runtime that runs commands in this SDK: bubblewrap, a container or the host."""

    @property
    @abstractmethod
    def installation(self) -> Installation:
        """The files of this SDK's ROCm, at paths that can be read from outside the sandbox."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """A hash of everything in this SDK that can change a build's result, for cache keys.

        Every run asks for it, even one that finds all its cells in the cache, so it must be quick.
        """

    @abstractmethod
    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        """Run `pip download` with the SDK's Python, and this machine's network and pip settings."""

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def provider(self) -> "Provider":
        return self.request.provider

    @property
    def id(self) -> str:
        """A name that is unique among installed SDKs, such as 7.2@1a2b3c4d."""
        return self.name

    @property
    def origin(self) -> str:
        """The SDK's Debian suites, image or directory, for the `from` column of `sdk list`."""
        return str(self.prefix)

    @property
    def inherited(self) -> Mapping[str, str]:
        """The user's environment variables that reach a build, and may change its result."""
        return {}

    @property
    def suites(self) -> list[str]:
        """The Debian suites, such as unstable, that the SDK's packages come from, if any."""
        return []

    @property
    def distro(self) -> str:
        """The code name, such as trixie, of the distro that the SDK was named for, if any."""
        return ""

    @property
    def vendor_packages(self) -> VendorPackages | None:
        """How packages depend on this ROCm on any distro. None if they suit only the SDK's own."""
        return None

    @property
    def packages(self) -> list[DebianPackage]:
        """The SDK's Debian packages with their hashes. Empty if it is not made from packages."""
        return []

    @property
    def extras(self) -> list[str]:
        """The packages that were added for a recipe's `build.packages`."""
        return []

    @property
    def image(self) -> ImageLock | None:
        return None

    @property
    def versions(self) -> dict[str, str]:
        """The version of each package, image or tool, to report what changed between two runs."""
        return {package.name: package.version for package in self.packages}

    @cached_property
    def python(self) -> PythonInfo:
        return describe_python(self.runtime, self.name)

    @property
    def python_id(self) -> str:
        """A key that is equal for SDKs that can share downloaded Python packages."""
        return self.python.build

    @cached_property
    def rocm(self) -> str:
        """ROCm's version, such as 7.2. It is empty for a CUDA toolkit."""
        return self.installation.version() or self._lacks("a file that states ROCm's version")

    @property
    def cuda(self) -> str | None:
        """The CUDA toolkit's version, or None for a ROCm SDK."""
        return None

    @property
    def vendor(self) -> str:
        """Who built the SDK's ROCm, such as amd or debian, or else the provider's name."""
        return self.installation.vendor or self.provider.name

    @property
    def prefix(self) -> PurePosixPath:
        return self.inside(self.installation.prefix)

    @property
    def device_libraries(self) -> PurePosixPath:
        return self.inside(self.installation.device_libraries or self._lacks("device libraries"))

    @property
    def llvm(self) -> PurePosixPath:
        return self.inside(self.installation.llvm or self._lacks("a clang"))

    @property
    def clang(self) -> str:
        return f"{self.llvm}/bin/clang++"

    @property
    def definitions(self) -> dict[str, str]:
        """The CMake definitions that find this ROCm and no other."""
        # CMake would ask clang for the root, and clang 17 answers /usr/local.
        return {"CMAKE_HIP_COMPILER": self.clang, "CMAKE_HIP_COMPILER_ROCM_ROOT": str(self.prefix)}

    def inside(self, path: Path) -> PurePosixPath:
        """Return the path at which commands see a file of `installation`."""
        return PurePosixPath("/", path.relative_to(self.installation.root))

    def has(self, program: str) -> bool:
        """Tell whether a program is on the SDK's PATH."""
        return self.runtime.capture(["sh", "-c", 'command -v "$0"', program]).ok

    def with_tools(self, names: Sequence[str]) -> "Sdk":
        """Return this SDK with more Debian packages, such as debhelper, if it can take any."""
        return self

    def with_kernels(self, archs: Sequence[str]) -> "Sdk":
        """Return this SDK with the libraries' kernel data for these GPUs, which tests need."""
        return self

    def libraries(self) -> dict[str, Library]:
        return self.installation.libraries()

    def architecture_definitions(self, archs: Sequence[str]) -> dict[str, str]:
        """Return the CMake definitions that choose these architectures."""
        return dict.fromkeys(ARCHITECTURE_DEFINITIONS, ";".join(archs))

    def architecture_variables(self, archs: Sequence[str]) -> dict[str, str]:
        """Return the environment variables that choose these architectures."""
        return {name: separator.join(archs) for name, separator in ARCHITECTURE_VARIABLES.items()}

    def why_no_arch(self, arch: str) -> str:
        """Return the compiler's reason for refusing an architecture, or "" if it takes it."""
        return probe.compile_kernel(self, arch)

    def why_no_package(self, package: str) -> str:
        """Return why a program can't be linked with a CMake package, or "" if it can."""
        return probe.link_package(self, package)

    def _lacks(self, what: str) -> NoReturn:
        raise StepFailedError(f"SDK {self.name} lacks {what}")


def describe_python(runtime: Runtime, sdk_name: str) -> PythonInfo:
    """Run `python3` in a runtime, and return its version, install paths and packages."""
    result = runtime.capture(["python3", "-c", _DESCRIBE_PYTHON])
    if not result.ok:
        raise NotOnMachineError(
            f"SDK {sdk_name} has no python3 that runs: {first_error(result.output)}",
            "Install one there, or name it in the SDK's `python`.",
        )
    return PythonInfo.model_validate_json(result.stdout.splitlines()[-1])
