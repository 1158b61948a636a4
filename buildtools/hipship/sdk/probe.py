"""Probes what an SDK's compiler and linker can build, and caches the results."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

from hipship.rocm.releases import compressed_versions_for
from hipship.util.errors import MachineError, failure, first_error
from hipship.util.files import digest_of

if TYPE_CHECKING:
    from hipship.sdk.base import Sdk

_KERNEL = """
echo '__attribute__((global)) void probe(float* x) { *x = 1; }' > probe.hip
"$1" -x hip --offload-arch="$2" --cuda-device-only -nogpuinc -c probe.hip -o probe.o
"""

# A compressed bundle's version follows the four letters of its magic.
_COMPRESSED = _KERNEL.replace(" -c ", " -Werror --offload-compress -c ")
_COMPRESSED += "od -An -j4 -N1 -tu1 probe.o | grep -qEw "

_PACKAGE = """
echo 'int main() {}' > probe.cpp
cat > CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.21)
project(probe CXX)
find_package(${PACKAGE} QUIET)
if(NOT ${PACKAGE}_FOUND)
  message(FATAL_ERROR "no such package was found. ${${PACKAGE}_NOT_FOUND_MESSAGE}")
endif()
add_executable(probe probe.cpp)
target_link_options(probe PRIVATE LINKER:--no-as-needed)
get_directory_property(targets IMPORTED_TARGETS)
foreach(target IN LISTS targets)
  get_target_property(type ${target} TYPE)
  # Not static libraries: HIP 5.7 imports GPU bitcode as those.
  if(type MATCHES "^(SHARED|UNKNOWN)_LIBRARY$")
    target_link_libraries(probe PRIVATE ${target})
  endif()
endforeach()
END
compiler=$1 package=$2
shift 2
cmake -S . -B build -DCMAKE_CXX_COMPILER="$compiler" -DPACKAGE="$package" "$@"
cmake --build build
"""


def compile_kernel(sdk: "Sdk", arch: str) -> str:
    """Test-compile a kernel for `arch`. Return the error, or "" if none."""
    return _run_probe(sdk, _KERNEL, arch)


def can_compress(sdk: "Sdk", arch: str) -> bool:
    """Tell whether the compiler compresses GPU code in a format that the SDK's release loads.

    A compiler may take --offload-compress although the runtime that comes with it can't read that.
    """
    versions = "|".join(map(str, compressed_versions_for(sdk.rocm)))
    return bool(versions) and not _run_probe(sdk, f"{_COMPRESSED}'{versions}'", arch)


def link_package(sdk: "Sdk", package: str) -> str:
    """Test-link a program with a CMake package's libraries. Return the error, or "" if none."""
    options = [f"-D{name}={value}" for name, value in sdk.definitions.items()]
    options += ["-GNinja"] if sdk.has("ninja") else []
    refusal = _run_probe(sdk, _PACKAGE, package, *options)
    return re.sub(r"^CMake Error at \S+ \(message\): ", "", refusal)


def _run_probe(sdk: "Sdk", script: str, target: str, *options: str) -> str:
    """Run a shell script in the SDK, cached. Return its first error, or "" if it succeeds."""

    def fill(entry: Path) -> None:
        result = sdk.runtime.run(["sh", "-euc", script, "probe", sdk.clang, target, *options])
        error = failure(f"probing SDK {sdk.name} for {target}", result.output)
        # A probe that was killed or never started must not be cached as a refusal.
        broke = result.status not in (0, 1) or result.stderr.startswith("bwrap:")
        if broke or "Killed" in result.output or isinstance(error, MachineError):
            raise error
        (entry / "refusal").write_text("" if result.ok else first_error(result.output))

    entry = sdk.cache.entry("probes", digest_of([sdk.digest, script, target]), fill)
    return (entry / "refusal").read_text()
