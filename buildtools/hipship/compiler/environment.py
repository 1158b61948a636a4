"""The environment variables and CMake definitions that pass a cell's settings to its build."""

import re
from collections.abc import Mapping

from hipship.sdk.base import Sdk


def cmake_script(definitions: Mapping[str, str]) -> str:
    """Return CMake code that sets the definitions as defaults, for a toolchain file."""
    return "".join(
        f'set({name} {cmake_quote(value)} CACHE STRING "")\n' for name, value in definitions.items()
    )


def cmake_quote(value: str) -> str:
    """Return a quoted argument that CMake reads as exactly this text."""
    return '"' + re.sub(r'[\\"$]', r"\\\g<0>", value) + '"'


def rocm_environment(sdk: Sdk) -> dict[str, str]:
    """Return the variables that say where ROCm is, for projects that would assume /opt/rocm."""
    return {
        **dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(sdk.prefix)),
        "HIP_PLATFORM": "amd",
        # With a sysroot or ROCM_PATH, clang looks for them there alone.
        "HIP_DEVICE_LIB_PATH": str(sdk.device_libraries),
    }


def build_environment(definitions: Mapping[str, str], jobs: int, epoch: int) -> dict[str, str]:
    """Return the variables that Python's build back ends and CMake read."""
    # Back ends split CMAKE_ARGS in different ways. The toolchain file has the other values.
    plain = {
        name: value for name, value in definitions.items() if not re.search(r"[\s\"'\\]", value)
    }
    return {
        "CMAKE_ARGS": " ".join(f"-D{name}={value}" for name, value in plain.items()),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "MAX_JOBS": str(jobs),
        "SOURCE_DATE_EPOCH": str(epoch),
    }
