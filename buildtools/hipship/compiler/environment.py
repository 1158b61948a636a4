"""The variables through which a cell's choices reach any build."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from hipship.formats.base import WORKSPACE
from hipship.sdk.base import Sdk

CCACHE_DIRECTORY = "/opt/hipship/ccache"
CCACHE_STATISTICS = "ccache.log"
_CCACHE_SCRIPTS = f"{WORKSPACE}/ccache-scripts"
CCACHE_LAUNCHER = f"{_CCACHE_SCRIPTS}/launch"
_CCACHE_PROGRAM = Path(__file__).with_name("ccache_program.py")
_UNSAFE_MODES = ("DIRECT", "DEPEND", "HARDLINK", "PCH_EXTSUM")
# A local SDK inherits the user's variables, and ccache may prefer them to their opposites.
# Plain assembly has no preprocessor step, in which its includes could be noticed.
_LAUNCHER = f"""\
#!/bin/sh
unset CCACHE_NOCPP2 {" ".join(f"CCACHE_{mode}" for mode in _UNSAFE_MODES)}
for word; do
  case $word in *.s | *.i | *.ii | assembler | -xassembler) exec "$@" ;; esac
done
exec ccache "$@"
"""
_STEP = f"""\
#!/bin/sh
exec python3 -IS "${{0%/*}}/{_CCACHE_PROGRAM.name}" "${{0##*/}}" "$PPID" "$@"
"""

_ARCHITECTURE_DEFINITIONS = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")
# With the separator that their readers expect. hipcc reads the last when it gets no --offload-arch.
_ARCHITECTURE_VARIABLES = {
    **dict.fromkeys(_ARCHITECTURE_DEFINITIONS, ";"),
    **dict.fromkeys(("HIP_ARCHITECTURES", "PYTORCH_ROCM_ARCH", "GPU_ARCHS"), ";"),
    "HCC_AMDGPU_TARGET": ",",
}


def cmake_definitions(
    sdk: Sdk, archs: Sequence[str], options: Mapping[str, bool]
) -> dict[str, str]:
    targets = ";".join(archs)
    for_nvidia = {"CMAKE_CUDA_ARCHITECTURES": targets.replace("sm", "")}
    return {
        **sdk.definitions,
        **(for_nvidia if sdk.cuda else dict.fromkeys(_ARCHITECTURE_DEFINITIONS, targets)),
        **{option: "ON" if enabled else "OFF" for option, enabled in options.items()},
    }


def cmake_script(definitions: Mapping[str, str]) -> str:
    """The definitions as defaults, for a toolchain file or `cmake -C`."""
    quoted = {name: re.sub(r'[\\"$]', r"\\\g<0>", value) for name, value in definitions.items()}
    return "".join(f'set({name} "{value}" CACHE STRING "")\n' for name, value in quoted.items())


def architecture_environment(archs: Sequence[str]) -> dict[str, str]:
    return {name: separator.join(archs) for name, separator in _ARCHITECTURE_VARIABLES.items()}


def rocm_environment(sdk: Sdk) -> dict[str, str]:
    """Where ROCm is, for projects that would assume /opt/rocm."""
    return {
        **dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "HIP_PATH"), str(sdk.prefix)),
        "HIP_PLATFORM": "amd",
        # With a sysroot or ROCM_PATH, clang looks for them there alone.
        "HIP_DEVICE_LIB_PATH": str(sdk.device_libraries),
    }


def build_environment(definitions: Mapping[str, str], jobs: int, epoch: int) -> dict[str, str]:
    # Back ends split this in different ways. The toolchain file has the other values.
    plain = {
        name: value for name, value in definitions.items() if not re.search(r"[\s\"'\\]", value)
    }
    return {
        "CMAKE_ARGS": " ".join(f"-D{name}={value}" for name, value in plain.items()),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(jobs),
        "MAX_JOBS": str(jobs),
        "SOURCE_DATE_EPOCH": str(epoch),
    }


def ccache_environment(sdk: Sdk, workspace: Path) -> dict[str, str]:
    """Write the scripts around ccache into the workspace, and return the variables that use them.

    They also hold for a project that calls ccache itself, and go before any ccache.conf.
    """
    directory = workspace / Path(_CCACHE_SCRIPTS).name
    directory.mkdir(exist_ok=True)
    shutil.copyfile(_CCACHE_PROGRAM, directory / _CCACHE_PROGRAM.name)
    for name, text in {"launch": _LAUNCHER, "preprocess": _STEP, "compile": _STEP}.items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    return {
        **{f"CMAKE_{name}_COMPILER_LAUNCHER": CCACHE_LAUNCHER for name in ("C", "CXX", "HIP")},
        **{f"CCACHE_NO{mode}": "1" for mode in _UNSAFE_MODES},
        **dict.fromkeys(("CCACHE_SLOPPINESS", "CCACHE_COMPILER"), ""),
        "CCACHE_CPP2": "1",
        "CCACHE_COMPILERCHECK": "mtime",
        "CCACHE_PREFIX_CPP": f"{_CCACHE_SCRIPTS}/preprocess",
        "CCACHE_PREFIX": f"{_CCACHE_SCRIPTS}/compile",
        "CCACHE_DIR": CCACHE_DIRECTORY,
        "CCACHE_TEMPDIR": "/tmp",
        # Our program hashes the directory, without the random parts of its name.
        "CCACHE_NOHASHDIR": "1",
        # ccache knows a compiler by its file, but the device libraries matter too.
        "CCACHE_NAMESPACE": sdk.digest,
        # With no sandbox, each build has another path.
        "CCACHE_BASEDIR": WORKSPACE if sdk.provider == "local" else "",
        "CCACHE_STATSLOG": f"{WORKSPACE}/{CCACHE_STATISTICS}",
    }


def compiled_files(statistics: str) -> list[str]:
    """The project's files that ccache did not have, from its statistics log."""
    records = (record.splitlines() for record in f"\n{statistics}".split("\n# ")[1:])
    return sorted(
        {
            file
            for file, *results in records
            if "CMakeScratch" not in file
            and not file.startswith("/usr/share/cmake")
            and not any(result.endswith("cache_hit") for result in results)
        }
    )
