"""Runs `gemm-core tune`, and then programs, as a user with private XDG directories."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from gemm_core.shapes import Shape, shapes_file_text
from gemm_core.tune.tuning_file import TuningEntry, Tunings, add_to_file

once_is_enough = pytest.mark.skipif(
    "HIPSHIP_LEVEL" in os.environ, reason="depends on no SDK; a plain pytest run covers it"
)

MATMUL = """
import json, sys, dataclasses, gemm_core as gc
from gemm_core._device import Device
from gemm_core.shapes import operands
from gemm_core.shapes import read_shapes
from gemm_core.tune.reference import Reference
device = Device(int(sys.argv[2]), 0)
gc.info()
for shape in read_shapes([sys.argv[1]]).shapes:
    call = operands(shape, device) | json.loads(sys.argv[3])
    reference = Reference(shape, call)
    reference.poison_result()
    with gc.record() as calls:
        gc.matmul(**call)
    device.synchronize()
    assert reference.mismatch() is None
    explanation = gc.explain(**call)
    assert (calls[0].backend, calls[0].tuned) == (explanation.backend, explanation.tuned)
    print(json.dumps(dataclasses.asdict(explanation) | {"text": str(explanation)}))
"""


def float32(m, n, k, **traits):
    return Shape(m, n, k, dtype_a="float32", dtype_b="float32", dtype_d="float32", **traits)


def an_entry(**changes):
    entry = TuningEntry(
        problem="rocm 2x3x4",
        device="AMD Instinct MI300X (gfx942:sramecc+:xnack-, 304 units)",
        libraries="hipBLASLt 100202-abc, HIP 7.2",
        backend="hipblaslt",
        settings="epilogue=fused kernel=77",
        kernel="Cijk_77",
        code_name="",
        shape=Shape(2, 3, 4),
        source="hipblaslt",
        microseconds=10.0,
        default_backend="hipblaslt",
        default_microseconds=12.0,
        noise=0.02,
        all_libraries={
            "hipblaslt": "hipBLASLt 100202-abc, HIP 7.2",
            "rocblas": "rocBLAS 5.2.0.abc, HIP 7.2",
        },
        best={},
    )
    return replace(entry, **changes)


def write_tunings(path, *entries, code=None):
    add_to_file(path, Tunings(list(entries), code or {}))
    return path


class User:
    def __init__(self, directory, memory=0, **variables):
        self.directory, self.memory = Path(directory), memory
        self.tuning_file = self.directory / "data/gemm-core/local.tuning"
        self.environment = {
            **os.environ,
            "XDG_DATA_HOME": str(self.directory / "data"),
            "XDG_CACHE_HOME": str(self.directory / "cache"),
            "GEMM_CORE_TUNING": "",
            **variables,
        }

    def start(self, *arguments, **variables):
        command = [sys.executable, "-B", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell's background job ignores Ctrl-C, and its children would too.
        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            environment = self.environment | variables
            return subprocess.Popen(command, cwd=self.directory, env=environment, **pipes)
        finally:
            signal.signal(signal.SIGINT, earlier)

    def python(self, *arguments, status=0, **variables):
        with self.start(*arguments, **variables) as process:
            output, errors = process.communicate(timeout=1800)
        assert process.returncode == status, output[-2000:] + errors[-3000:]
        return subprocess.CompletedProcess(arguments, status, output, errors)

    def command(self, *arguments, **options):
        return self.python("-m", "gemm_core", *arguments, **options)

    def shapes_file(self, *shapes):
        (self.directory / "shapes.json").write_text(shapes_file_text(shapes))
        return "shapes.json"

    def tune(self, shapes, *flags, **options):
        """Tune the shapes, and return the JSON results."""
        process = self.command("tune", self.shapes_file(*shapes), "--json", *flags, **options)
        return json.loads(process.stdout)["results"]

    def matmul(self, shape, backend=None, **variables):
        """Run and check a shape in a new process. Return the explanation and standard error."""
        arguments = self.shapes_file(shape), self.memory, json.dumps({"backend": backend})
        process = self.python("-c", MATMUL, *arguments, **variables)
        return json.loads(process.stdout) | {"stderr": process.stderr}

    def trials(self):
        return self.query("SELECT shape, source, name, status FROM trials")

    def query(self, statement):
        with closing(sqlite3.connect(self.directory / "cache/gemm-core/tune.sqlite")) as journal:
            return journal.execute(statement).fetchall()
