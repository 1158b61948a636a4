"""Groups the GPUs by model, and starts a process that times kernels on each, or on the CPU."""

import itertools
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gemm_core._constants import BACKEND_MEMORIES, HOST, MEMORIES, MEMORY_NAMES
from gemm_core._errors import InputError
from gemm_core._introspection import DeviceInfo
from gemm_core._native import BackendError
from gemm_core.shapes import Shape
from gemm_core.tune.candidates import Candidate, PlanInfo, Setup, Trial
from gemm_core.tune.options import Options
from gemm_core.tune.workers import SECONDS_TO_START, Pool, Worker, WorkerError

_SMALL_SHAPE = Shape(16, 16, 16, dtype_a="float32", dtype_b="float32", dtype_d="float32")
_ROTATED_BYTES, _ROTATED_HOST_BYTES = 512 << 20, 64 << 20  # more than their caches hold
_SLOWEST_FLOPS = 1e9  # a call that is slower than this counts as hung


TimeLimit = Callable[[], float]
"""Returns the seconds that the budget allows for a call which starts now."""


def _no_limit() -> float:
    return math.inf


class ShapeError(Exception):
    """One GEMM shape cannot be tuned. The run goes on with the other shapes."""


class DeviceGroup:
    """GPUs of one model (or the CPU), with a worker process on each to time kernels in parallel."""

    def __init__(self, workers: dict[Worker, int], device: DeviceInfo, options: Options) -> None:
        """`workers` maps each worker to the index of its device."""
        self.arch, self._options, self._indices = device["arch"], options, workers
        self.memory = MEMORIES[device["memory"]]
        self.backends = [name for name, kind in BACKEND_MEMORIES.items() if kind == self.memory]
        self.notes: list[str] = []
        with ThreadPoolExecutor(len(workers)) as threads:
            setups = dict(zip(workers, threads.map(self._find_setup, workers), strict=True))
        if not (usable := {worker: setup for worker, setup in setups.items() if setup}):
            raise BackendError("; ".join([f"no back end serves {device['name']}", *self.notes]))
        self.setup = next(iter(usable.values()))
        self.pool = Pool(list(usable))

    def _find_setup(self, worker: Worker) -> Setup | None:
        """Try each back end on a worker's device, and return the versions of those that work.

        None means that none works. A back end may crash the worker.
        """
        found = []
        for backend in self.backends:
            try:
                self._prepare(worker, _SMALL_SHAPE, 0)
                info = worker.call("describe", Candidate(backend), seconds=SECONDS_TO_START)
            except (WorkerError, ShapeError) as error:
                info = str(error)
            if isinstance(info, PlanInfo):
                found.append(info)
            elif self._options.wants(backend):
                self.notes.append(
                    f"{backend} is left out on device {self._indices[worker]}: {info}"
                )
        if not found:
            worker.end()
            return None
        return Setup(found[0].device, {info.backend: info.libraries for info in found})

    def _prepare(self, worker: Worker, shape: Shape, rotated_bytes: int | None) -> None:
        if rotated_bytes is None:
            rotated_bytes = _ROTATED_HOST_BYTES if self.memory == HOST else _ROTATED_BYTES
        index = self._indices[worker]
        try:
            worker.call(
                "prepare", self.memory, index, shape, rotated_bytes, seconds=SECONDS_TO_START
            )
        except WorkerError as error:
            raise ShapeError(f"cannot create the operands on device {index}: {error}") from None

    def _call(
        self,
        worker: Worker,
        shape: Shape,
        function: str,
        *arguments: object,
        time_limit: TimeLimit = _no_limit,
    ) -> Any:
        self._prepare(worker, shape, self._options.rotated_bytes)
        seconds = self._options.timeout
        if self.memory == HOST:
            seconds += shape.flops / _SLOWEST_FLOPS
        limit = seconds if function in ("measure", "check") else seconds + SECONDS_TO_START
        allowed = time_limit()
        try:
            return worker.call(function, *arguments, seconds=min(limit, allowed))
        except WorkerError as error:
            if error.trial.status == "hung" and allowed < limit:
                raise WorkerError("late", f"{error}, and the budget allows no more") from None
            raise

    def call(self, shape: Shape, function: str, *arguments: object) -> Any:
        """Call a function of `measure_worker`. Raises WorkerError, ShapeError or StoppedError."""
        return self.pool.submit(
            lambda worker: self._call(worker, shape, function, *arguments)
        ).result()

    def measure(
        self,
        shape: Shape,
        candidate: Candidate,
        drop_above: float = math.inf,
        check_below: float = math.inf,
        time_limit: TimeLimit = _no_limit,
    ) -> Future[Trial]:
        return self._submit_trial(
            shape, "measure", candidate, drop_above, check_below, time_limit=time_limit
        )

    def _submit_trial(
        self, shape: Shape, function: str, *arguments: object, time_limit: TimeLimit = _no_limit
    ) -> Future[Trial]:
        def job(worker: Worker) -> Trial:
            try:
                trial: Trial = self._call(
                    worker, shape, function, *arguments, time_limit=time_limit
                )
            except WorkerError as error:
                return error.trial
            if trial.status == "wrong":
                worker.end()  # it may have overwritten the inputs too
            return trial

        return self.pool.submit(job)

    def check(self, shape: Shape, candidate: Candidate) -> Trial | None:
        """Check a kernel's output for a GEMM. Return None if it is correct, or else the failure."""
        trial = self._submit_trial(shape, "check", candidate).result()
        return None if trial.status == "ok" else trial


def _chosen_devices(
    devices: list[DeviceInfo], options: Options, ids: Sequence[int] | None, count: int | None
) -> list[DeviceInfo]:
    kinds = {MEMORY_NAMES[BACKEND_MEMORIES[s]] for s in options.sources if s in BACKEND_MEMORIES}
    gpus = [
        device for device in devices if device["memory"] in (kinds or {"rocm", "cuda"}) - {"host"}
    ]
    if unknown := set(ids or ()) - {device["index"] for device in gpus}:
        raise InputError(f"--gpu_ids names GPU {min(unknown)}, but there are {len(gpus)} GPUs")
    if count and not ids and count > len(gpus):
        raise InputError(f"--ngpus is {count}, but there are {len(gpus)} GPUs")
    gpus = [device for device in gpus if device["index"] in ids] if ids else gpus[:count]
    if not gpus and set(options.sources) - {"cpu"}:
        raise BackendError("there is no GPU for that back end; `gemm-core info` says why")
    wants_host = not gpus or "cpu" in options.sources
    return gpus + [device for device in devices if device["memory"] == "host" and wants_host]


def open_device_groups(
    options: Options,
    gpu_ids: Sequence[int] | None,
    gpu_count: int | None,
    new_worker: Callable[[], Worker],
) -> list[DeviceGroup]:
    """Return a group for each model of GPU that was asked for, or without a GPU one for the CPU."""
    first = new_worker()
    try:
        devices = first.call("devices", seconds=SECONDS_TO_START)
    except WorkerError as error:
        raise BackendError(f"the devices cannot be listed: {error}") from None
    models: dict[tuple[str, str], list[DeviceInfo]] = {}
    for device in _chosen_devices(devices, options, gpu_ids, gpu_count):
        models.setdefault((device["name"], device["arch"]), []).append(device)
    workers = itertools.chain([first], iter(new_worker, None))
    return [
        DeviceGroup({next(workers): device["index"] for device in alike}, alike[0], options)
        for alike in models.values()
    ]
