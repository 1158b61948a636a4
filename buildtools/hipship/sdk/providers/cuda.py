"""The provider of SDKs such as `cuda13`: a CUDA toolkit that is installed on this machine."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipship.rocm.installation import Installation
from hipship.sdk.provider import SdkRequest
from hipship.sdk.providers.local import LocalProvider, LocalSdk
from hipship.sdk.providers.rocm_selection import RocmIsolation
from hipship.util import process
from hipship.util.cache import Cache
from hipship.util.errors import SdkUnavailableError


@dataclass(frozen=True)
class CudaSdk(LocalSdk):
    """A local SDK with a CUDA toolkit in place of a ROCm."""

    nvcc: Path
    version: str
    archs: list[str]

    @cached_property
    def _isolation(self) -> RocmIsolation:
        return RocmIsolation(Installation(self.nvcc.parents[1], Path("/")), [])

    @cached_property
    def rocm(self) -> str:
        return ""

    @property
    def cuda(self) -> str:
        return self.version

    @property
    def versions(self) -> dict[str, str]:
        return {"nvcc": self.cuda}

    @property
    def definitions(self) -> dict[str, str]:
        return {"CMAKE_CUDA_COMPILER": str(self.nvcc)}

    def architecture_definitions(self, archs: Sequence[str]) -> dict[str, str]:
        return {"CMAKE_CUDA_ARCHITECTURES": ";".join(archs).replace("sm", "")}

    def architecture_variables(self, archs: Sequence[str]) -> dict[str, str]:
        return {}

    def why_no_arch(self, arch: str) -> str:
        return "" if arch in self.archs else f"nvcc does not list {arch}"

    def why_no_package(self, package: str) -> str:
        return "a feature's package is one of ROCm's, and this SDK has no ROCm"

    def _variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        libraries = self.installation.prefix / "lib64"
        if not libraries.is_dir():
            return {}
        return {"LD_LIBRARY_PATH": f"{libraries}:{inherited.get('LD_LIBRARY_PATH', '')}".strip(":")}

    def _own_files(self) -> list[Path]:
        return [self.nvcc]


class CudaProvider(LocalProvider):
    def install(self, cache: Cache, request: SdkRequest) -> CudaSdk:
        """Find this machine's CUDA toolkit of the version in the SDK's name, as in `cuda12.8`."""
        wanted, others = request.name.removeprefix("cuda"), {}
        for nvcc in dict.fromkeys(file.resolve() for file in _compilers() if file.is_file()):
            stated = re.search(r", V(\d+(\.\d+)+)", process.run([nvcc, "--version"]).stdout)
            if stated and f"{stated[1]}.".startswith(f"{wanted}."):
                codes = re.findall(r"sm_(\d+)", process.run([nvcc, "--list-gpu-code"]).stdout)
                archs = [f"sm{code}" for code in codes]
                return CudaSdk(cache, request, _behind_wrapper(nvcc), stated[1], archs)
            others[stated[1] if stated else "a broken one"] = nvcc
        found = "".join(f"; {nvcc} is {version}" for version, nvcc in others.items())
        remedy = "Install its toolkit, or point CUDA_PATH at it."
        raise SdkUnavailableError(f"CUDA {wanted} is not installed{found}", remedy)


def _compilers() -> Iterator[Path]:
    for variable in ("CUDA_PATH", "CUDA_HOME"):
        if prefix := os.environ.get(variable):
            yield Path(prefix, "bin/nvcc")
    if on_path := shutil.which("nvcc"):
        yield Path(on_path)
    for parent in ("/usr/local", "/opt"):
        yield from sorted(Path(parent).glob("cuda*/bin/nvcc"), reverse=True)


def _behind_wrapper(nvcc: Path) -> Path:
    """Return the real nvcc. The one on PATH is often a script outside the toolkit's prefix."""
    commands = process.run([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]).stderr
    here = re.search(r"^#\$ _HERE_=(.+)", commands, re.MULTILINE)
    real = Path(here[1], "nvcc").resolve() if here else nvcc
    return real if (real.parents[1] / "lib64").is_dir() else nvcc
