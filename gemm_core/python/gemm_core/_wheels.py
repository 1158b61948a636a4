"""Finds the directories of GPU libraries that were installed as wheels, without importing them."""

import functools
import os
import sys

from gemm_core import _native
from gemm_core._constants import CUDA, ROCM

_LIBRARY_DIRECTORIES = (
    (ROCM, "_rocm_sdk_core/lib"),
    (ROCM, "_rocm_sdk_libraries*/lib"),
    (CUDA, "nvidia/cu[0-9]*/lib"),
    (CUDA, "nvidia/cuda_runtime/lib"),
    (CUDA, "nvidia/cublas/lib"),
)


@functools.cache
def register_wheel_directories() -> None:
    """Tell the C++ library where pip put ROCm and CUDA. Call this before a GPU plugin loads."""
    import glob  # it imports `re`, which would double the time of `import gemm_core`

    for entry in map(os.path.abspath, sys.path):
        for memory, pattern in _LIBRARY_DIRECTORIES:
            for directory in sorted(glob.glob(f"{glob.escape(entry)}/{pattern}")):
                _native.add_wheel_folder(memory, os.fsencode(directory))
