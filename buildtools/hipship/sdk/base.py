"""An SDK that is ready for use, whoever provides it."""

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
from hipship.util import process
from hipship.util.cache import Cache
from hipship.util.documents import Stored
from hipship.util.errors import NotOnMachineError, StepFailedError, first_error

if TYPE_CHECKING:
    from hipship.sdk.provider import Provider, SdkRequest

# These override a user's settings of pip that would refuse the directories that hipship fills.
PIP_ANYWHERE = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0"}

ARCHITECTURE_DEFINITIONS = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")
# Each with the separator that its reader expects. hipcc reads the last, with no --offload-arch.
ARCHITECTURE_VARIABLES = {
    **dict.fromkeys(ARCHITECTURE_DEFINITIONS, ";"),
    **dict.fromkeys(("HIP_ARCHITECTURES", "PYTORCH_ROCM_ARCH", "GPU_ARCHS"), ";"),
    "HCC_AMDGPU_TARGET": ",",
}

_ASK = """
import json, os, sys, sysconfig
folders = [each for each in sys.path if os.path.isdir(each)]
packages = [name for each in folders for name in os.listdir(each) if name.endswith("-info")]
print(json.dumps({
    "version": "%d.%d" % sys.version_info[:2],
    "build": " ".join([sys.executable, sys.version, os.confstr("CS_GNU_LIBC_VERSION")]),
    "folders": {name: sysconfig.get_path(name) for name in ("platlib", "data", "scripts")},
    "packages": sorted(packages),
}))
"""


class Interpreter(Stored):
    """What the `python3` of an image, or of this machine, says about itself."""

    version: str
    # With its place and its C library, which decides the wheels that it takes.
    build: str
    folders: dict[str, str]
    packages: list[str]


def ask_python(runtime: Runtime, sdk: str) -> Interpreter:
    result = runtime.capture(["python3", "-c", _ASK])
    if not result.ok:
        raise NotOnMachineError(
            f"SDK {sdk} has no python3 that runs: {first_error(result.output)}",
            "Install one there, or name it in the SDK's `python`.",
        )
    return Interpreter.model_validate_json(result.stdout.splitlines()[-1])


@dataclass(frozen=True)
class Sdk(ABC):
    """A ROCm with its compiler and the system around it, installed for a request."""

    cache: Cache
    request: "SdkRequest"

    @property
    def name(self) -> str:
        return self.request.name

    @property
    def provider(self) -> "Provider":
        return self.request.provider

    @property
    def id(self) -> str:
        """What tells it from other installed SDKs of its name."""
        return self.name

    @property
    @abstractmethod
    def runtime(self) -> Runtime:
        """Runs commands in it. Its files are read through `installation`."""

    @property
    @abstractmethod
    def installation(self) -> Installation: ...

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes with all that may change what it builds."""

    @property
    def inherited(self) -> Mapping[str, str]:
        """The variables of this process that a build gets, and so may read."""
        return {}

    @property
    @abstractmethod
    def origin(self) -> str:
        """Where it comes from, in words."""

    @property
    @abstractmethod
    def python_version(self) -> str: ...

    @abstractmethod
    def has(self, program: str) -> bool: ...

    @abstractmethod
    def pip_download(
        self, directory: Path, arguments: Sequence[str], env: Mapping[str, str]
    ) -> process.CommandResult:
        """By the SDK's own Python, with this machine's network and settings of pip."""

    @property
    def suites(self) -> list[str]:
        return []

    @property
    def packages(self) -> list[DebianPackage]:
        return []

    @property
    def versions(self) -> dict[str, str]:
        """Of its parts, so that a report can say what changed between two runs."""
        return {package.name: package.version for package in self.packages}

    @property
    def extras(self) -> list[str]:
        """The packages that it has for some recipe's sake."""
        return []

    @property
    def image(self) -> ImageLock | None:
        return None

    @property
    def python_id(self) -> str:
        """SDKs with the same one can share Python packages."""
        return self.python_version

    @property
    def python_directories(self) -> dict[str, str]:
        """Where pip installs, by the names that wheels use."""
        packages = f"/usr/local/lib/python{self.python_version}/dist-packages"
        return {"platlib": packages, "data": "/usr/local", "scripts": "/usr/local/bin"}

    @property
    def definitions(self) -> dict[str, str]:
        """What any CMake run needs to find this ROCm and no other."""
        # Clang 17 would answer /usr/local.
        return {"CMAKE_HIP_COMPILER": self.clang, "CMAKE_HIP_COMPILER_ROCM_ROOT": str(self.prefix)}

    @cached_property
    def rocm(self) -> str:
        return self.installation.version() or self._lacks("a file that states ROCm's version")

    @property
    def cuda(self) -> str | None:
        """A toolkit's version. Its `rocm` is empty."""
        return None

    @property
    def vendor(self) -> str:
        """Whose build of ROCm it is."""
        return self.installation.vendor or self.provider.name

    def inside(self, path: Path) -> PurePosixPath:
        """What commands in the SDK call a file of its installation."""
        return PurePosixPath("/", path.relative_to(self.installation.root))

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

    def libraries(self) -> dict[str, Library]:
        return self.installation.libraries()

    def _lacks(self, what: str) -> NoReturn:
        raise StepFailedError(f"SDK {self.name} lacks {what}")
