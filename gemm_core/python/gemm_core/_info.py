"""What is installed and usable on this machine."""

import os
import re
from typing import TypedDict

from gemm_core import _native
from gemm_core._constants import BACKEND_MEMORIES, MEMORY_NAMES
from gemm_core._errors import InputError
from gemm_core._reports import Explanation, to_explanation
from gemm_core._wheels import register_wheel_directories


class BackendInfo(TypedDict):
    name: str
    memory: str
    path: str | None
    loaded: bool
    available: bool
    reason: str | None


class RuntimeInfo(TypedDict):
    memory: str
    path: str
    soname: str
    origin: str


class DeviceInfo(TypedDict):
    memory: str
    index: int
    name: str
    arch: str


class Info(TypedDict):
    version: str
    backends: list[BackendInfo]
    runtimes: list[RuntimeInfo]
    devices: list[DeviceInfo]


def info() -> Info:
    """Open every plugin, and describe the back ends, GPU runtimes and devices.

    A back end has a `path` if it was built, is `loaded` if its libraries are compatible, and is
    `available` if it also has kernels for a device here. Otherwise `reason` says why not.
    """
    register_wheel_directories()
    return Info(
        version=_native.version(),
        backends=[
            BackendInfo(
                name=name,
                memory=MEMORY_NAMES[memory],
                path=path,
                loaded=bool(loaded),
                available=reason is None,
                reason=reason,
            )
            for name, memory, loaded, path, reason in _native.backends()
        ],
        runtimes=[
            RuntimeInfo(memory=MEMORY_NAMES[memory], path=path, soname=soname, origin=origin)
            for memory, path, soname, origin in _native.runtimes()
        ],
        devices=[
            DeviceInfo(memory=MEMORY_NAMES[memory], index=index, name=name, arch=arch)
            for memory, index, name, arch in _native.devices()
        ],
    )


def explain_arch(arch: str) -> Explanation:
    """Return the first back end with kernels for an AMD target such as "gfx942". Needs no GPU."""
    register_wheel_directories()
    return to_explanation(_native.explain_arch(arch.lower()))


def allowed_backends() -> list[str]:
    """Return the names that GEMM_CORE_BACKENDS allows. Raises InputError for an unknown one."""
    text = os.environ.get("GEMM_CORE_BACKENDS")
    names = re.findall("[^, ]+", text) if text else list(BACKEND_MEMORIES)  # as src/policy.cpp
    for name in names:
        if name != "none" and name not in BACKEND_MEMORIES:
            known = ", ".join(BACKEND_MEMORIES)
            raise InputError(
                f"GEMM_CORE_BACKENDS names {name!r}, but must be 'none' or list some of {known}"
            )
    return names
