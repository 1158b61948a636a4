"""Measures what `import gemm_core` adds to Python's start-up time."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Iterator

from gemm_core.bench.comparison import Comparison, Settings


def _microseconds(program: str) -> float:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], check=True, env=environment)
    return (time.perf_counter() - start) * 1e6


def measure_startup(settings: Settings) -> Iterator[Comparison]:
    programs = {"import": "import gemm_core", "python alone": "pass"}
    times = settings.medians(
        {name: functools.partial(_microseconds, program) for name, program in programs.items()}
    )
    peer = "python alone"
    yield Comparison(
        "import gemm_core", "import", times["import"], peer, times[peer], most_extra_us=30_000
    )
