"""Finds the devices that tests can run on, and shares them among cells."""

import json
import os
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from hipship.config.fields import Level
from hipship.rocm.architectures import is_nvidia
from hipship.rocm.detect import amd_gpus
from hipship.rocm.kfd import VISIBILITY_VARIABLES
from hipship.testing import probe_program
from hipship.util import process, progress
from hipship.util.errors import first_error

_DRIVER_SECONDS = 120


@dataclass(frozen=True, eq=False)
class Device:
    """Where tests run: a GPU, an emulator, or the host with no GPU."""

    level: Level
    name: str
    arch: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    # An emulator's command, which goes in front of each command of the tests.
    wrapper: Sequence[str] = ()
    # A sandbox gets these device nodes, and so sees no other GPU.
    nodes: Sequence[Path] = ()
    # The files that an emulator needs.
    files: Sequence[Path] = ()
    # With no sandbox, these variables hide the other GPUs.
    hiding: Mapping[str, str] = field(default_factory=dict)


NO_GPU = Device("host", "no GPU", hiding=dict.fromkeys(VISIBILITY_VARIABLES, "-1"))


def find_gpus(archs: Collection[str]) -> list[Device]:
    """Return the GPUs that this process may use, of the vendors of these architectures."""
    gpus: list[Device] = []
    if not all(map(is_nvidia, archs)):
        gpus += _amd_gpus()
    if any(map(is_nvidia, archs)):
        gpus += _nvidia_gpus()
    return gpus


def _amd_gpus() -> Iterator[Device]:
    environment = dict(os.environ)
    # By default Slurm puts a job's GPUs in both variables, which can hide them from HIP.
    # They are the job's all the same, and a test gets neither variable as Slurm set it.
    visible = environment.get("ROCR_VISIBLE_DEVICES")
    if "SLURM_JOB_ID" in environment and environment.get("CUDA_VISIBLE_DEVICES") == visible:
        environment.pop("CUDA_VISIBLE_DEVICES", None)
    for gpu in amd_gpus(environment):
        hiding = {"ROCR_VISIBLE_DEVICES": str(gpu.number)}
        yield Device("hardware", f"GPU {gpu.number}", gpu.arch, nodes=gpu.devices, hiding=hiding)


def _nvidia_gpus() -> Iterator[Device]:
    """Yield the visible NVIDIA GPUs. A subprocess asks the driver, which may hang or crash."""
    command = [sys.executable, "-I", probe_program.__file__, "list-nvidia"]
    result = process.run(command, timeout=_DRIVER_SECONDS)
    archs = json.loads(result.stdout.splitlines()[-1]) if result.ok else []
    if not archs:
        progress.note(f"no NVIDIA GPU was found: {first_error(result.output)}")
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else map(str, range(len(archs)))
    for arch, name in zip(archs, names, strict=False):
        yield Device("hardware", f"GPU {name}", arch, hiding={"CUDA_VISIBLE_DEVICES": name})


class DevicePool:
    """Lends each GPU to one cell at a time, and the CPUs to `jobs` cells."""

    def __init__(self, gpus: Sequence[Device], jobs: int) -> None:
        self.gpus = gpus
        self.cpus = threading.Semaphore(jobs)
        self._busy: set[Device] = set()
        self._changed = threading.Condition()

    @contextmanager
    def one_of(self, gpus: Sequence[Device]) -> Iterator[Device]:
        """Wait until one of these GPUs is free, and hold it for the block."""
        with self._changed:
            self._changed.wait_for(lambda: not self._busy.issuperset(gpus))
            gpu = next(gpu for gpu in gpus if gpu not in self._busy)
            self._busy.add(gpu)
        try:
            yield gpu
        finally:
            with self._changed:
                self._busy.remove(gpu)
                self._changed.notify_all()
