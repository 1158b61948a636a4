"""Gathers the Triton kernels to export: stored ones as they are, and others freshly compiled."""

import math
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

from gemm_core._errors import InputError
from gemm_core._native import BackendError
from gemm_core.export.launcher import ExportedKernel
from gemm_core.shapes import Shape
from gemm_core.tune.compilers import NEEDS_TRITON, Compilers
from gemm_core.tune.configs import Config, Kernel
from gemm_core.tune.entries import TuningEntry, parse_settings, stored_number
from gemm_core.tune.journal import Journal
from gemm_core.tune.options import Options
from gemm_core.tune.specialization import why_unsupported, workspace_bytes
from gemm_core.tune.targets import Target
from gemm_core.tune.workers import Deadline

_SECONDS_TO_COMPILE = 300


def stored_kernel(entry: TuningEntry, code: dict[str, bytes], target: Target) -> Kernel | None:
    """Return the stored code of an entry's Triton winner, if it was compiled for this target."""
    if entry.code_name not in code or entry.arch.partition(":")[0] != target.arch:
        return None
    settings = parse_settings(entry.settings)
    threads, shared = (
        stored_number(settings.get(name, ""), name) for name in ("threads", "shared")
    )
    return Kernel("ok", threads=threads, shared_bytes=shared, code=code[entry.code_name])


def compiled(
    configs: dict[Shape, Config], target: Target, notes: list[str]
) -> list[ExportedKernel]:
    """Compile each shape's Triton config for the target."""
    if not configs:
        return []
    deadline, options = Deadline(math.inf), Options(timeout=_SECONDS_TO_COMPILE)
    futures: dict[Shape, Future[Kernel]] = {}
    with closing(Compilers(options, Journal(Path(":memory:")), deadline)) as compilers:
        try:
            if not compilers.version:
                raise BackendError(f"compiling a kernel for {target.arch} {NEEDS_TRITON}")
            for shape, config in configs.items():
                if reason := why_unsupported(shape):
                    raise InputError(f"{shape}: {reason}")
                if workspace_bytes(shape, config) >= 2**31:  # the kernel's offsets have 32 bits
                    raise InputError(f"{shape}: its partial sums would fill 2 GiB; lower SPLIT_K")
                futures[shape] = compilers.compile(shape, config, target)
            exports = [
                ExportedKernel(shape, configs[shape], future.result())
                for shape, future in futures.items()
            ]
        finally:
            deadline.expire()
    for shape, _, kernel in exports:
        if kernel.status != "ok":
            raise BackendError(f"{shape}: its config cannot run on {target.arch}: {kernel.detail}")
        if kernel.spilled_bytes:
            notes.append(f"{shape}: the kernel spills {kernel.spilled_bytes} bytes per thread")
    return exports
