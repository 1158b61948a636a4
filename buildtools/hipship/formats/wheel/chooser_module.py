"""Written by hipship: imports the build of this module that suits the ROCm and the GPU here."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import sys
from typing import NamedTuple

from hipship.rocm.kfd import find_amd_gpus, visible_gpus


class _Build(NamedTuple):
    path: str
    rocm: str
    runtime: str
    gpus: list[str]


_BUILDS: list[_Build] = []


def _loaded_runtime() -> str:
    with open("/proc/self/maps", errors="replace") as maps:
        return next((row.split("/")[-1].strip() for row in maps if "/libamdhip64" in row), "")


def _opens(soname: str) -> bool:
    """A process can have one runtime only, so none is opened beside another."""
    mode = os.RTLD_LAZY | (os.RTLD_NOLOAD if _loaded_runtime() else 0)
    roots = filter(None, (os.environ.get("ROCM_PATH"), "/opt/rocm"))
    for path in (soname, *(f"{root}/lib/{soname}" for root in roots)):
        try:
            ctypes.CDLL(path, mode)
        except OSError:
            continue
        return True
    return False


def _release(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else (sys.maxsize,)


def _gpus() -> list[str]:
    """List the architectures that HIP will see, in its order, and an override before them."""
    archs = [gpu.arch for gpu in visible_gpus(find_amd_gpus(), os.environ)]
    version = os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    if override := re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", version):
        archs.insert(0, "gfx{}{:x}{:x}".format(*map(int, override.groups())))
    return archs


def _choose() -> _Build:
    here = os.path.dirname(__file__)
    installed = [each for each in _BUILDS if os.path.exists(os.path.join(here, each.path))]
    if not installed:
        raise ImportError(f"{__name__} is in a wheel per group of GPUs: install the extra [all]")
    installed.sort(key=lambda each: _release(each.rocm), reverse=True)
    fitting = [each for each in installed if not each.runtime or _opens(each.runtime)]
    if not fitting:
        built = ", ".join(dict.fromkeys(f"{each.rocm} ({each.runtime})" for each in installed))
        loaded = _loaded_runtime()
        found = f"the process has {loaded}" if loaded else "none of these is installed"
        raise ImportError(f"{__name__} is for ROCm {built}, but {found}")
    # A runtime may not read the GPU code of a later release.
    release, gpus = _release(_loaded_runtime()), _gpus()
    fitting.sort(key=lambda each: _release(each.rocm) > release)
    for gpu in gpus:
        if able := [each for each in fitting if gpu in each.gpus or not each.gpus]:
            return able[0]
    if gpus:
        raise ImportError(f"{__name__} has no code installed for {', '.join(gpus)}")
    return fitting[0]


def _import() -> None:
    path = os.path.join(os.path.dirname(__file__), _choose().path)
    spec = importlib.util.spec_from_file_location(__name__, path)
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules[__name__] = module
    spec.loader.exec_module(module)


if _BUILDS:
    _import()
