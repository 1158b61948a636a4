"""Finds the GPU libraries that came as Python wheels, without importing them."""

import functools
import os
import sys

from gemm_core import _native
from gemm_core._constants import CUDA, ROCM

_LIBRARY_FOLDERS = (
    (ROCM, "_rocm_sdk_core/lib"),
    (ROCM, "_rocm_sdk_libraries*/lib"),
    (CUDA, "nvidia/cu[0-9]*/lib"),
    (CUDA, "nvidia/cuda_runtime/lib"),
    (CUDA, "nvidia/cublas/lib"),
)


@functools.cache
def announce_wheel_folders() -> None:
    """Tell the core where they are. Call this before anything that may open a GPU plugin."""
    import glob  # it brings in `re`, which would double the time of our import

    for entry in map(os.path.abspath, sys.path):
        for memory, pattern in _LIBRARY_FOLDERS:
            for folder in sorted(glob.glob(f"{glob.escape(entry)}/{pattern}")):
                _native.add_wheel_folder(memory, os.fsencode(folder))
