"""What an SDK can do, asked of its compiler and linker. The answers are cached."""

import re
from pathlib import Path

from hipship.runtime.base import Sandbox
from hipship.sdk.base import Sdk
from hipship.sdk.providers.cuda import CudaSdk
from hipship.util.cache import Cache
from hipship.util.errors import MachineError, failure, first_error
from hipship.util.files import digest_of

_KERNEL = """
echo '__attribute__((global)) void probe(float* x) { *x = 1; }' > probe.hip
"$1" -x hip --offload-arch="$2" --cuda-device-only -nogpuinc -c probe.hip -o probe.o
"""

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


def why_no_arch(cache: Cache, sdk: Sdk, arch: str) -> str:
    """The compiler's refusal of an architecture, or nothing if it takes it."""
    if isinstance(sdk, CudaSdk):
        return "" if arch in sdk.toolkit.archs else f"nvcc does not list {arch}"
    return _ask(cache, sdk, _KERNEL, arch)


def why_no_option(cache: Cache, sdk: Sdk, arch: str, option: str) -> str:
    """Why a kernel can't be compiled with this option, or nothing if it can."""
    return _ask(cache, sdk, _KERNEL.replace(" -c ", f" -Werror {option} -c "), arch)


def why_no_package(cache: Cache, sdk: Sdk, package: str) -> str:
    """Why a program can't be linked with a CMake package's libraries, or nothing if it can."""
    if sdk.cuda:
        return "a feature's package is one of ROCm's, and this SDK has no ROCm"
    options = [f"-D{name}={value}" for name, value in sdk.definitions.items()]
    options += ["-GNinja"] if sdk.has("ninja") else []
    refusal = _ask(cache, sdk, _PACKAGE, package, *options)
    return re.sub(r"^CMake Error at \S+ \(message\): ", "", refusal)


def _ask(cache: Cache, sdk: Sdk, script: str, subject: str, *options: str) -> str:
    def fill(entry: Path) -> None:
        result = Sandbox(sdk.root).run(
            ["sh", "-euc", script, "probe", sdk.clang, subject, *options]
        )
        error = failure(f"probing SDK {sdk.name} for {subject}", result.output)
        # A probe that was killed or never started is no answer, and must not be kept as a "no".
        broke = result.status not in (0, 1) or result.stderr.startswith("bwrap:")
        if broke or "Killed" in result.output or isinstance(error, MachineError):
            raise error
        (entry / "refusal").write_text("" if result.ok else first_error(result.output))

    entry = cache.entry("probes", digest_of([sdk.digest, script, subject]), fill)
    return (entry / "refusal").read_text()
