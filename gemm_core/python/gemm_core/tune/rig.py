"""The GPUs of one model, or the processor, each with a measuring worker."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from gemm_core._constants import BACKEND_MEMORIES, HOST, MEMORIES, MEMORY_NAMES
from gemm_core._errors import InputError
from gemm_core._info import Device
from gemm_core._native import BackendError
from gemm_core.shapes import Shape
from gemm_core.tune.options import Options
from gemm_core.tune.pools import Pool
from gemm_core.tune.records import Candidate, PlanInfo, Setup, Trial
from gemm_core.tune.workers import SECONDS_TO_START, Worker, WorkerError

_SMALL_SHAPE = Shape(16, 16, 16, dtype_a="float32", dtype_b="float32", dtype_d="float32")
_ROTATED_BYTES, _ROTATED_HOST_BYTES = 512 << 20, 64 << 20  # more than their caches hold
_SLOWEST_FLOPS = 1e9  # a call that is slower than this counts as hung


Patience = Callable[[], float]
"""The seconds that the budget can spare for a call which starts now."""


def _endless() -> float:
    return math.inf


class ShapeError(Exception):
    """One shape cannot be tuned. Others may."""


class Rig:
    def __init__(self, workers: dict[Worker, int], device: Device, options: Options) -> None:
        """`workers` has the index of each one's device."""
        self.arch, self._options, self._indices = device["arch"], options, workers
        self.memory = MEMORIES[device["memory"]]
        self.backends = [name for name, kind in BACKEND_MEMORIES.items() if kind == self.memory]
        self.notes: list[str] = []
        with ThreadPoolExecutor(len(workers)) as threads:
            setups = dict(zip(workers, threads.map(self._survey, workers), strict=True))
        if not (fit := {worker: setup for worker, setup in setups.items() if setup}):
            raise BackendError("; ".join([f"no back end serves {device['name']}", *self.notes]))
        self.setup = next(iter(fit.values()))
        self.pool = Pool(list(fit))

    def _survey(self, worker: Worker) -> Setup | None:
        """Starts each library, which may end the worker."""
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
            raise ShapeError(f"no operands on device {index}: {error}") from None

    def _call(
        self,
        worker: Worker,
        shape: Shape,
        function: str,
        *arguments: object,
        patience: Patience = _endless,
    ) -> Any:
        self._prepare(worker, shape, self._options.rotated_bytes)
        seconds = self._options.timeout + shape.flops / _SLOWEST_FLOPS * (self.memory == HOST)
        limit = seconds if function in ("measure", "check") else seconds + SECONDS_TO_START
        spared = patience()
        try:
            return worker.call(function, *arguments, seconds=min(limit, spared))
        except WorkerError as error:
            if error.trial.status == "hung" and spared < limit:
                raise WorkerError("late", f"{error}, and the budget spares no more") from None
            raise

    def ask(self, shape: Shape, function: str, *arguments: object) -> Any:
        """Calls a function of `measuring`. Raises WorkerError, ShapeError or StoppedError."""
        return self.pool.submit(lambda each: self._call(each, shape, function, *arguments)).result()

    def measure(
        self,
        shape: Shape,
        candidate: Candidate,
        drop_above: float = math.inf,
        check_below: float = math.inf,
        patience: Patience = _endless,
    ) -> Future[Trial]:
        return self._try(shape, "measure", candidate, drop_above, check_below, patience=patience)

    def _try(
        self, shape: Shape, function: str, *arguments: object, patience: Patience = _endless
    ) -> Future[Trial]:
        def job(worker: Worker) -> Trial:
            try:
                trial: Trial = self._call(worker, shape, function, *arguments, patience=patience)
            except WorkerError as error:
                return error.trial
            if trial.status == "wrong":
                worker.end()  # it may have written over the inputs too
            return trial

        return self.pool.submit(job)

    def check(self, shape: Shape, candidate: Candidate) -> Trial | None:
        """What is wrong with the candidate, if anything."""
        trial = self._try(shape, "check", candidate).result()
        return None if trial.status == "ok" else trial


def _chosen_devices(
    devices: list[Device], options: Options, ids: Sequence[int] | None, count: int | None
) -> list[Device]:
    kinds = {MEMORY_NAMES[BACKEND_MEMORIES[s]] for s in options.sources if s in BACKEND_MEMORIES}
    gpus = [each for each in devices if each["memory"] in (kinds or {"rocm", "cuda"}) - {"host"}]
    if unknown := set(ids or ()) - {each["index"] for each in gpus}:
        raise InputError(f"--gpu_ids names GPU {min(unknown)}, but there are {len(gpus)} GPUs")
    if count and not ids and count > len(gpus):
        raise InputError(f"--ngpus is {count}, but there are {len(gpus)} GPUs")
    gpus = [each for each in gpus if each["index"] in ids] if ids else gpus[:count]
    if not gpus and set(options.sources) - {"cpu"}:
        raise BackendError("there is no GPU for that back end; `gemm-core info` says why")
    wants_host = not gpus or "cpu" in options.sources
    return gpus + [each for each in devices if each["memory"] == "host" and wants_host]


def open_rigs(
    options: Options,
    gpu_ids: Sequence[int] | None,
    gpu_count: int | None,
    new_worker: Callable[[], Worker],
) -> list[Rig]:
    """One for each model of GPU that was asked for. With no GPU, one for the processor."""
    first = new_worker()
    try:
        devices = first.call("devices", seconds=SECONDS_TO_START)
    except WorkerError as error:
        raise BackendError(f"the devices cannot be listed: {error}") from None
    models: dict[tuple[str, str], list[Device]] = {}
    for device in _chosen_devices(devices, options, gpu_ids, gpu_count):
        models.setdefault((device["name"], device["arch"]), []).append(device)
    spare = [first]
    return [
        Rig(
            {spare.pop() if spare else new_worker(): each["index"] for each in alike},
            alike[0],
            options,
        )
        for alike in models.values()
    ]
