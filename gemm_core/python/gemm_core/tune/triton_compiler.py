"""Compiles Triton kernels in worker processes, within a memory limit, and each only once."""

import hashlib
import importlib.metadata
import os
import re
import tempfile
from concurrent.futures import Future
from pathlib import Path

from gemm_core.shapes import Shape
from gemm_core.tune.journal import Journal, digest
from gemm_core.tune.options import Options
from gemm_core.tune.triton_config import Config, Kernel, Target, specialize
from gemm_core.tune.workers import Deadline, Pool, Worker, WorkerError, finished

NEEDS_TRITON = "needs Triton 3.4 or later: pip install triton"
_BYTES_PER_JOB = 1 << 30


def triton_version() -> str | None:
    """Return Triton's version with a hash of the kernel's source, or None without Triton 3.4."""
    # PyTorch for ROCm installs Triton under other names.
    for name in ("triton", "triton-rocm", "pytorch-triton-rocm", "pytorch-triton"):
        for found in importlib.metadata.distributions(name=name):
            if tuple(map(int, re.findall(r"\d+", found.version)[:2])) >= (3, 4):
                source = Path(__file__).with_name("triton_kernel.py").read_bytes()
                return f"{found.version} {hashlib.sha256(source).hexdigest()[:8]}"
    return None


class Compilers:
    """A pool of compiler processes, whose results are cached in the journal."""

    def __init__(self, options: Options, journal: Journal, deadline: Deadline) -> None:
        self.version, self._journal, self._timeout = triton_version(), journal, options.timeout
        wanted = options.jobs or len(os.sched_getaffinity(0))
        self.jobs = max(1, min(wanted, options.memory_bytes // _BYTES_PER_JOB))
        self._directory = tempfile.TemporaryDirectory(
            prefix="gemm-core-", ignore_cleanup_errors=True
        )
        environment = {
            "TMPDIR": self._directory.name,
            "TRITON_DISABLE_LINE_INFO": "1",  # line info would put this file's path into the code
            "OPENBLAS_NUM_THREADS": "1",
        }
        limit = options.memory_bytes // self.jobs
        module = "gemm_core.tune.triton_worker"
        self._pool = Pool([Worker(module, environment, limit, deadline) for _ in range(self.jobs)])

    def compile(self, shape: Shape, config: Config, target: Target) -> Future[Kernel]:
        config = config.compiled_part
        specialization = specialize(shape, config, target)
        key = digest(self.version, target.arch, specialization, config)
        if known := self._journal.kernel(key):
            return finished(known)

        def job(worker: Worker) -> Kernel:
            arguments = specialization, config, target
            try:
                kernel: Kernel = worker.call("compile_kernel", *arguments, seconds=self._timeout)
            except WorkerError as error:  # not cached: it may compile with other limits
                return Kernel(error.trial.status, f"while compiling: {error}")
            self._journal.add_kernel(key, kernel)
            return kernel

        return self._pool.submit(job)

    def close(self) -> None:
        self._pool.close()
        self._directory.cleanup()
